"""What differs between the four engines. SQLGlot quotes all names and texts.

The rest is written as text, because SQLGlot may rewrite a function or a division, which could move a bit.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from scalebook.design.levels import BLANKS
from scalebook.errors import ConfigError
from scalebook.phrases import listed, quoted

DIALECTS = ("duckdb", "postgres", "sqlite", "spark")
JINJA_TAG = re.compile(r"\{[{%#]")
# Jinja, which dbt runs, evaluates its tags and changes carriage returns. Spark substitutes ${variables}.
_CUTS_IN_TEXT = re.compile(r"(?<=\{)(?=[{%#])|(?<=\$)(?=\{)|(?=\r)|(?<=\r)")
# PostgreSQL aborts on a number that Float64 cannot hold, so the digits and the exponent are bounded.
_NUMERAL = "^[-+]?([0-9]{1,100}([.][0-9]{0,100})?|[.][0-9]{1,100})([eE][-+]?0*1?[0-9]{1,2})?$"
_FEW_EDGES = 8
_FIELD = 24  # The longest text of a Float64 has so many characters.

TypeKind = Literal["number", "fraction", "float32", "timestamp"]
# For each kind: PostgreSQL's types, SQLite's, and the first four letters of DuckDB's and Spark's.
_TYPES = {
    "number": (
        "int2,int4,int8,float4,float8,numeric",
        "integer real",
        "int inte tiny smal bigi huge uint utin usma ubig uhug deci doub floa",
    ),
    "fraction": ("float4,float8,numeric", "real", "deci doub floa"),
    "float32": ("float4", "", "floa"),
    "timestamp": ("timestamp,timestamptz", "", "time"),
}


def case(branches: Iterable[tuple[str, str]], otherwise: str | None = None, subject: str = "") -> str:
    tests = [f"WHEN {test} THEN {result}" for test, result in branches]
    if not tests:
        return otherwise or "NULL"
    parts = ["CASE", subject, *tests]
    if otherwise is not None:
        parts.append(f"ELSE {otherwise}")
    return " ".join(filter(None, [*parts, "END"]))


def is_in(subject: str, values: Iterable[str]) -> str:
    return f"{subject} IN ({', '.join(values)})"


@dataclass(frozen=True)
class Dialect:
    name: str
    is_template: bool = False  # The query is known to go through Jinja.

    def __post_init__(self) -> None:
        if self.name not in DIALECTS:
            raise ConfigError(
                f"unknown SQL dialect {quoted(self.name)}", f"Choose one of {listed(DIALECTS)}."
            )

    def identifier(self, name: str) -> str:
        is_refused = {
            "duckdb": not name,
            "postgres": not 0 < len(name.encode()) <= 63,
            "spark": "${" in name,
        }
        if "\0" in name or is_refused.get(self.name):
            raise ConfigError(f"{self.name} would not keep the name {quoted(name)} whole", "Rename it.")
        identifier = exp.Identifier(this=name, quoted=True).sql(self.name)
        if self.is_template:
            return re.sub(r"\{|\r", lambda letter: f"{{{{ {letter[0]!r} }}}}", identifier)
        # A name cannot be cut in pieces as a text can. To SQL these are comments, and Jinja obeys them.
        return (
            f"/* {{% raw %}} */ {identifier} /* {{% endraw %}} */" if JINJA_TAG.search(name) else identifier
        )

    def text(self, value: str) -> str:
        """A literal that means the same whether or not the query goes through Jinja."""
        carriage_return = "CHAR(13)" if self.name == "sqlite" else "CHR(13)"
        pieces = [
            carriage_return if piece == "\r" else exp.Literal.string(piece).sql(self.name)
            for piece in _CUTS_IN_TEXT.split(value)
        ]
        return pieces[0] if len(pieces) == 1 else f"({' || '.join(pieces)})"

    def number(self, value: float) -> str:
        text = repr(float(value))
        if self.name == "postgres":
            return self.as_double(f"'{text}'")
        if self.name != "sqlite" or (float(value).is_integer() and abs(value) < 1e15):
            # Without an exponent, a literal may be a DECIMAL.
            literal = text if "e" in text else f"{text.removesuffix('.0')}e0"
            return f"({literal})" if text.startswith("-") else literal
        # SQLite's own parser can miss the last bit, so the number is an integer times a power of two.
        numerator, denominator = float(value).as_integer_ratio()
        power = max(numerator.bit_length() - 53, 0) or 1 - denominator.bit_length()
        factors = [self.as_double(str(numerator >> max(power, 0)))]
        factors += [str(2**62)] * (abs(power) // 62) + [str(2 ** (abs(power) % 62))]
        return f"({(' * ' if power > 0 else ' / ').join(factors)}) /* {text} */"

    def as_double(self, value: str) -> str:
        if self.name in ("duckdb", "spark"):
            return f"TRY_CAST({value} AS DOUBLE)"
        return f"CAST({value} AS DOUBLE PRECISION)"

    def as_text(self, value: str) -> str:
        return f"CAST({value} AS {'STRING' if self.name == 'spark' else 'TEXT'})"

    def clipped(self, value: str, low: float | None, high: float | None) -> str:
        """Three engines skip a NULL here, and then give the upper bound if there is one."""
        if high is not None:
            value = self.extreme("least", value, self.number(high))
        return value if low is None else self.extreme("greatest", value, self.number(low))

    def band(self, value: str, edges: Sequence[float], results: Sequence[str] = ()) -> str:
        """The number of edges at or below the value, or the result in that place."""
        if self.name == "postgres" and not results:
            return f"WIDTH_BUCKET({value}, {self._array(edges)})"
        *lower, last = results or map(str, range(len(edges) + 1))
        branches = [
            (f"{value} < {self.number(edge)}", result) for edge, result in zip(edges, lower, strict=True)
        ]
        if len(branches) > _FEW_EDGES:
            # Two short searches take the place of a long one. SQLite's parser cannot nest many more.
            step = math.isqrt(len(branches))
            runs = [branches[start : start + step] for start in range(0, len(branches), step)]
            branches = [(test, case(earlier, result)) for *earlier, (test, result) in runs]
        return case(branches, last)

    def entry(self, table: Sequence[float], row: str, column: str, width: int) -> str:
        """Of a table that is given row after row. Both positions count from 0."""
        if self.name == "sqlite":
            # It has no arrays, so a row is a text with fields of one length. Its parser may miss a last bit.
            fields = [repr(float(number)).ljust(_FIELD) for number in table]
            texts = [
                self.text("".join(fields[start : start + width])) for start in range(0, len(table), width)
            ]
            text = case(((str(index), text) for index, text in enumerate(texts)), subject=row)
            return self.as_double(f"SUBSTR({text}, {column} * {_FIELD} + 1, {_FIELD})")
        place = f"{row} * {width} + {column}"
        return f"{self._array(table)}[{place}{'' if self.name == 'spark' else ' + 1'}]"

    def _array(self, numbers: Sequence[float]) -> str:
        if self.name == "spark":
            return f"ARRAY({', '.join(map(self.number, numbers))})"
        texts = ",".join(repr(float(number)) for number in numbers)
        if self.name == "postgres":
            return f"(CAST('{{{texts}}}' AS DOUBLE PRECISION[]))"
        return f"(CAST('[{texts}]' AS DOUBLE[]))"

    def extreme(self, name: Literal["least", "greatest"], left: str, right: str) -> str:
        function = {"least": "MIN", "greatest": "MAX"}[name] if self.name == "sqlite" else name.upper()
        return f"{function}({left}, {right})"

    def has_type(self, cell: str, kind: TypeKind) -> str:
        postgres_types, sqlite_types, starts = _TYPES[kind]
        if self.name == "sqlite":
            return is_in(f"TYPEOF({cell})", map(self.text, sqlite_types.split()))
        if self.name == "postgres":
            # COALESCE gives the type beneath a domain.
            return f"PG_TYPEOF(COALESCE({cell}, NULL)) = ANY(CAST('{{{postgres_types}}}' AS REGTYPE[]))"
        return is_in(f"LOWER(SUBSTR(TYPEOF({cell}), 1, 4))", map(self.text, starts.split()))

    def is_numeral(self, text: str) -> str:
        """Each engine's own cast takes more, such as 1_000, 0x10 or 1d."""
        if self.name == "sqlite":
            # It has no regular expressions. In a comparison with a number, it converts only a whole numeral.
            return f"{self.as_double(text)} = {text}"
        return f"{text} {'RLIKE' if self.name == 'spark' else '~'} '{_NUMERAL}'"

    def trimmed(self, value: str) -> str:
        """As text that compares letter for letter. The blanks are escaped, so that they survive an editor."""
        text = self.as_text(value)
        escapes = "".join(f"\\u{ord(blank):04x}" for blank in BLANKS)
        if self.name == "sqlite":
            return f"TRIM({text}, CHAR({', '.join(str(ord(blank)) for blank in BLANKS)}))"
        if self.name == "spark":
            return f"BTRIM({text}, '{escapes}')"
        if self.name == "postgres":
            return f"(BTRIM({text}, E'{escapes}') COLLATE \"C\")"
        blanks = r"[\t-\r\x85\pZ]+"
        return f"(REGEXP_REPLACE({text}, '^{blanks}|{blanks}$', '', 'g') COLLATE \"C\")"

    def translated(self, text: str, replacements: Mapping[str, str]) -> str:
        """With some letters replaced by others."""
        old = self.text("".join(replacements))
        new = self.text("".join(replacements.values()))
        if self.name != "sqlite":
            return f"TRANSLATE({text}, {old}, {new})"
        # It has no TRANSLATE, and its parser cannot nest a REPLACE for each letter.
        first = "SUBSTR(rest, 1, 1)"
        letter = f"COALESCE(NULLIF(SUBSTR({new}, INSTR({old}, {first}), 1), ''), {first})"
        step = f"SELECT done || {letter}, SUBSTR(rest, 2) FROM letters WHERE rest <> ''"
        letters = f"letters(done, rest) AS (SELECT '', {text} UNION ALL {step})"
        return f"(WITH RECURSIVE {letters} SELECT done FROM letters WHERE rest = '')"
