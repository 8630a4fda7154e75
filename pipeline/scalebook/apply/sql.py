"""A SELECT that scales, or predicts, inside a database. A value that the artifact refuses gives NULL."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from sqlglot import exp

from scalebook import limits
from scalebook.apply.encode import numeric_spellings, spellings
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Category
from scalebook.errors import ConfigError
from scalebook.phrases import listed, quoted
from scalebook.read.spelling import marker_numbers, marker_texts

# Each dialect's Float64 type, its text type, and its function that trims given characters.
_DIALECTS = {
    "duckdb": ("DOUBLE", "VARCHAR", "TRIM"),
    "postgres": ("DOUBLE PRECISION", "TEXT", "BTRIM"),
    "sqlite": ("REAL", "TEXT", "TRIM"),
    "spark": ("DOUBLE", "STRING", "BTRIM"),
}
_FRACTIONAL_TYPES = "('deci', 'doub', 'floa', 'nume', 'real')"  # how their names start
# Unicode's White_Space, which a batch trims from a level.
_BLANKS = "".join(one for one in map(chr, range(0x3001)) if one.isspace() and not "\x1c" <= one <= "\x1f")


def select(contents: Contents, dialect: str, table: str, predict: bool, keep: Sequence[str]) -> str:
    dialect = dialect.lower().replace("postgresql", "postgres")
    if dialect not in _DIALECTS:
        raise ConfigError(f"unknown SQL dialect {quoted(dialect)}", f"Choose one of {listed(_DIALECTS)}.")
    sql = _Sql(contents, dialect)
    source = ".".join(map(sql.name, table.split(".")))
    body = sql.prediction(source) if predict else sql.scaling(source, keep)
    return f"-- scalebook artifact {contents.id}\n{body}"


class _Sql:
    def __init__(self, contents: Contents, dialect: str) -> None:
        self._contents, self._dialect = contents, dialect
        self._double, self._text, self._trim = _DIALECTS[dialect]
        self._rows = contents.constants.filter(role="predictor").to_dicts()

    def name(self, name: str) -> str:
        too_long = self._dialect == "postgres" and len(name.encode()) > 63
        if not name or too_long or "\0" in name or (self._dialect == "spark" and "${" in name):
            raise ConfigError(f"{self._dialect} would not keep the name {quoted(name)} whole", "Rename it.")
        return exp.to_identifier(name, quoted=True).sql(self._dialect)

    def _string(self, text: str) -> str:
        literal = exp.Literal.string(text).sql(self._dialect)
        # Spark substitutes ${variables} even inside strings.
        return literal.replace("${", "\\u0024{") if self._dialect == "spark" else literal

    def _number(self, value: float) -> str:
        """A bare literal may be a DECIMAL, and SQLite's own parser can miss the last bit."""
        if self._dialect != "sqlite":
            return f"CAST('{float(value)!r}' AS {self._double})"
        numerator, denominator = float(value).as_integer_ratio()
        power = max(numerator.bit_length() - 53, 0) or 1 - denominator.bit_length()
        steps = [62] * (abs(power) // 62) + [abs(power) % 62]
        scaling = "".join(f" {'*' if power > 0 else '/'} {2**step}" for step in steps if step)
        return f"(CAST({numerator >> max(power, 0)} AS REAL){scaling})"

    def _checked(self, column: str, expression: str, fill: str) -> str:
        """`expression` has {x} for the column's value. The alias keeps SQLite from reading a name as text."""
        cell = f"t.{self.name(column)}"
        x = f"CAST({cell} AS {self._double})"
        markers = marker_numbers(self._contents.config.data)
        # A single-precision column holds a marker to its own precision.
        spelled = sorted({*markers, *(float(np.float32(marker)) for marker in markers if abs(marker) < 1e38)})
        absent = [f"{cell} IS NULL", *(f"{x} = {self._number(marker)}" for marker in spelled)]
        usable = f"ABS({x}) <= {limits.LARGEST_VALUE:g}"
        if self._dialect == "sqlite":  # It would cast any text to 0.
            usable = f"TYPEOF({cell}) IN ('integer', 'real') AND {usable}"
            absent = [absent[0], *(f"{cell} = {self._number(marker)}" for marker in spelled)]
        else:
            absent.append(f"{x} = {self._number(float('nan')).replace('nan', 'NaN')}")
        gap = f"WHEN {' OR '.join(absent)} THEN {fill} " if fill != "NULL" or markers else ""
        return f"CASE {gap}WHEN {usable} THEN {expression.replace('{x}', x)} END"

    def _z(self, index: int) -> str:
        row = self._rows[index]
        fill = self._number(0) if self._contents.config.scaling.missing == "mean" else "NULL"
        return self._checked(
            row["feature"], f"({{x}} - {self._number(row['center'])}) / {self._number(row['scale'])}", fill
        )

    def _by_level(self, category: Category, results: Sequence[str]) -> str:
        """The result for each level, under the policies for missing and unseen values."""
        config, cell = self._contents.config, f"t.{self.name(category.column)}"
        text = f"{self._trim}(CAST({cell} AS {self._text}), {self._blanks()})"
        unseen = absent = "NULL"
        if config.scaling.unseen == "reference":
            unseen = results[category.levels.index(category.reference)]
        if config.scaling.missing == "mean":
            filled = MISSING_LEVEL in category.levels
            absent = results[category.levels.index(MISSING_LEVEL)] if filled else unseen
        known = spellings(category)
        cases = {other: results[code] for level, code in known.items() for other in self._spelled(level)}
        cases |= {level: results[code] for level, code in known.items()}
        cases |= {one: absent for marker in ["", *marker_texts(config.data)] for one in self._spelled(marker)}
        whens = " ".join(f"WHEN {self._string(level)} THEN {result}" for level, result in cases.items())
        # Each engine spells a float or a DECIMAL in its own way, so those match by value.
        numbers = {
            float(level): results[code]
            for level, code in numeric_spellings(category).items()
            if re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?(e[+-][0-9]{2})?", level)
        }
        if numbers:
            numbers |= dict.fromkeys(marker_numbers(config.data), absent)
            by_value = " ".join(
                f"WHEN {self._number(value)} THEN {result}" for value, result in numbers.items()
            )
            kind = f"LOWER(CAST({'PG_' * (self._dialect == 'postgres')}TYPEOF({cell}) AS {self._text}))"
            # By way of text, so that PostgreSQL accepts the query whatever the column's type.
            value = cell if self._dialect == "sqlite" else f"CAST({text} AS {self._double})"
            unseen = (
                f"CASE WHEN SUBSTR({kind}, 1, 4) NOT IN {_FRACTIONAL_TYPES} THEN {unseen} "
                f"WHEN LOWER({text}) = 'nan' THEN {absent} ELSE CASE {value} {by_value} ELSE {unseen} END END"
            )
        return f"CASE COALESCE({text}, '') {whens} ELSE {unseen} END"

    def _blanks(self) -> str:
        """Written as code points, which survive editors and shells."""
        points = [ord(one) for one in _BLANKS]
        if self._dialect == "spark":
            return "'" + "".join(f"\\u{point:04x}" for point in points) + "'"
        if self._dialect == "sqlite":
            return f"CHAR({', '.join(map(str, points))})"
        return " || ".join(f"CHR({point})" for point in points)

    def _spelled(self, level: str) -> list[str]:
        """The texts that a database may give for this level."""
        found = [level, unicodedata.normalize("NFD", level)]
        if re.fullmatch(r"-?(0|[1-9][0-9]*)", level):
            found += [f"{level}.0", f"{level}.00"]
        if self._dialect == "sqlite" and level in ("true", "false"):
            found.append(str(int(level == "true")))
        return found

    def _dummies(self) -> list[tuple[Category, list[tuple[int, float, float, int]]]]:
        """Per category: each dummy's level code, its scaled 0 and 1, and its row in the table."""
        rows = iter(enumerate(self._rows[len(self._contents.numeric) :], len(self._contents.numeric)))
        return [
            (
                category,
                [
                    (
                        category.levels.index(level),
                        -row["center"] / row["scale"],
                        (1 - row["center"]) / row["scale"],
                        at,
                    )
                    for level, (at, row) in zip(category.dummies, rows, strict=False)
                ],
            )
            for category in self._contents.manifest.categories
        ]

    def scaling(self, source: str, keep: Sequence[str]) -> str:
        if clashes := [name for name in keep if name in self._contents.features]:
            raise ConfigError(f"{listed(clashes)} would be in the result twice", "Keep only other columns.")
        plain = [(f"t.{self.name(name)}", name) for name in keep]
        plain += [(self._z(index), name) for index, name in enumerate(self._contents.numeric)]
        if not self._contents.manifest.categories:
            return _query([f"{value} AS {self.name(name)}" for value, name in plain], f"{source} AS t")
        # Finding each level once, in an inner query, keeps the text linear in the number of levels.
        inner = [f"{value} AS v{index}" for index, (value, _) in enumerate(plain)]
        outer = [f"s.v{index} AS {self.name(name)}" for index, (_, name) in enumerate(plain)]
        for index, (category, dummies) in enumerate(self._dummies()):
            inner.append(
                f"{self._by_level(category, [str(code) for code in range(len(category.levels))])} AS c{index}"
            )
            outer += [
                f"CASE WHEN s.c{index} = {code} THEN {self._number(on)} WHEN s.c{index} <> {code} "
                f"THEN {self._number(off)} END AS {self.name(self._rows[at]['feature'])}"
                for code, off, on, at in dummies
            ]
        return _query(outer, f"(\n{_query(inner, f'{source} AS t')}\n) AS s")

    def prediction(self, source: str) -> str:
        model, (c_y, s_y) = self._contents.model, self._contents.response
        slopes = self._contents.per_feature("coefficient")
        # A slope of 0 stays in, so that a refused value in its column still gives NULL.
        terms = [self._number(model.intercept)]
        terms += [
            f"{self._number(slopes[index])} * {self._z(index)}"
            for index in range(len(self._contents.numeric))
        ]
        for category, dummies in self._dummies():
            sums = [
                sum(slopes[at] * (on if own == code else off) for own, off, on, at in dummies)
                for code in range(len(category.levels))
            ]
            terms.append(self._by_level(category, [self._number(value) for value in sums]))
        # Engines limit the depth of an expression.
        groups = ["\n    + ".join(terms[start : start + 50]) for start in range(0, len(terms), 50)]
        linear = "(" + ")\n    + (".join(groups) + ")"
        if (c_y, s_y) != (0, 1):
            linear = f"{self._number(c_y)} + {self._number(s_y)} * ({linear})"
        if model.offset is not None:
            linear += f"\n    + {self._checked(model.offset, '{x}', 'NULL')}"
        value = {"identity": linear, "log": f"EXP({linear})", "logit": f"1 / (1 + EXP(-({linear})))"}[
            model.link
        ]
        return _query(["t.*", f"{value} AS {self.name('prediction')}"], f"{source} AS t")


def _query(columns: Sequence[str], source: str) -> str:
    return "SELECT\n  " + ",\n  ".join(columns) + f"\nFROM {source}"
