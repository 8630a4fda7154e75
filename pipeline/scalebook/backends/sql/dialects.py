"""What differs between the four engines, and the pieces of SQLGlot trees that the rest is built from."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlglot import exp

from scalebook.design.levels import BLANKS
from scalebook.errors import ConfigError
from scalebook.phrases import listed, quoted

Sql = exp.Expr
DIALECTS = ("duckdb", "postgres", "sqlite", "spark")
_LONGEST_REPEAT = 8


def call(name: str, *arguments: Sql) -> Sql:
    """As it is written. SQLGlot's own functions may be rewritten for a dialect, which could move a bit."""
    return exp.Anonymous(this=name, expressions=list(arguments))


def binary(kind: type[exp.Expr], left: Sql, right: Sql) -> Sql:
    operands = [exp.Paren(this=one) if isinstance(one, exp.Binary) else one for one in (left, right)]
    return kind(this=operands[0], expression=operands[1], **({"typed": True} if kind is exp.Div else {}))


def chained(kind: type[exp.Expr], conditions: Iterable[Sql]) -> Sql:
    first, *rest = [
        exp.Paren(this=one) if isinstance(one, exp.Connector) else one for one in dict.fromkeys(conditions)
    ]
    result: Sql = first
    for condition in rest:
        result = kind(this=result, expression=condition)
    return result


def negated(condition: Sql) -> Sql:
    return exp.Not(this=exp.Paren(this=condition))


def case(
    branches: Iterable[tuple[Sql, Sql]], otherwise: Sql | None = None, subject: Sql | None = None
) -> Sql:
    default = None if isinstance(otherwise, exp.Null) else otherwise
    ifs = [exp.If(this=condition, true=result) for condition, result in branches]
    while default is None and ifs and isinstance(ifs[-1].args["true"], exp.Null):
        ifs.pop()  # PostgreSQL would take a CASE of nothing but NULLs for text.
    return exp.Case(this=subject, ifs=ifs, default=default) if ifs else otherwise or exp.Null()


def switch(subject: Sql, branches: Iterable[tuple[Sql, Sql]], otherwise: Sql) -> Sql:
    """A CASE on a value. Many values with one result, as pooled levels have, share a list."""
    by_result: dict[Sql, list[Sql]] = {}
    for value, result in branches:
        by_result.setdefault(result, []).append(value)
    many = {result: values for result, values in by_result.items() if len(values) > _LONGEST_REPEAT}
    lists = [(exp.In(this=subject, expressions=values), result) for result, values in many.items()]
    rest = [(value, result) for result, values in by_result.items() if result not in many for value in values]
    return case(rest, case(lists, otherwise), subject)


def whole(number: int) -> Sql:
    return exp.Literal(this=str(number), is_string=False)


@dataclass(frozen=True)
class Dialect:
    name: str

    @classmethod
    def named(cls, name: str) -> "Dialect":
        known = name.lower().replace("postgresql", "postgres")
        if known not in DIALECTS:
            raise ConfigError(f"unknown SQL dialect {quoted(name)}", f"Choose one of {listed(DIALECTS)}.")
        return cls(known)

    def render(self, tree: Sql) -> str:
        text = tree.sql(self.name, copy=False)
        # Spark substitutes ${variables} even inside strings.
        return text.replace("${", "\\u0024{") if self.name == "spark" else text

    def identifier(self, name: str) -> exp.Identifier:
        too_long = self.name == "postgres" and len(name.encode()) > 63
        if not name or too_long or "\0" in name or (self.name == "spark" and "${" in name):
            raise ConfigError(f"{self.name} would not keep the name {quoted(name)} whole", "Rename it.")
        return exp.Identifier(this=name, quoted=True)

    def as_double(self, value: Sql, lenient: bool = False) -> Sql:
        kind = exp.TryCast if lenient and self.name in ("duckdb", "spark") else exp.Cast
        return kind(this=value, to=exp.DataType.build("DOUBLE"))

    def as_text(self, value: Sql) -> Sql:
        return exp.Cast(this=value, to=exp.DataType.build("TEXT"))

    def number(self, value: float) -> Sql:
        """Without an exponent, a literal may be a DECIMAL."""
        text = repr(float(value))
        if self.name == "postgres":
            return self.as_double(exp.Literal.string(text))
        if self.name != "sqlite" or (float(value).is_integer() and abs(value) < 1e15):
            literal = exp.Literal(
                this=text if "e" in text else f"{text.removesuffix('.0')}e0", is_string=False
            )
            return exp.Paren(this=literal) if text.startswith("-") else literal
        # SQLite's own parser can miss the last bit, so the number is an integer times a power of two.
        numerator, denominator = float(value).as_integer_ratio()
        power = max(numerator.bit_length() - 53, 0) or 1 - denominator.bit_length()
        result = self.as_double(whole(numerator >> max(power, 0)))
        for step in filter(None, [62] * (abs(power) // 62) + [abs(power) % 62]):
            result = binary(exp.Mul if power > 0 else exp.Div, result, whole(2**step))
        commented = exp.Paren(this=result)
        commented.add_comments([text])
        return commented

    def greatest(self, left: Sql, right: Sql) -> Sql:
        return call("MAX" if self.name == "sqlite" else "GREATEST", left, right)

    def least(self, left: Sql, right: Sql) -> Sql:
        return call("MIN" if self.name == "sqlite" else "LEAST", left, right)

    def type_name(self, value: Sql) -> Sql:
        return call("LOWER", self.as_text(call("PG_TYPEOF" if self.name == "postgres" else "TYPEOF", value)))

    def trimmed(self, value: Sql) -> Sql:
        """As text that compares letter for letter. The blanks are escaped, so that they survive an editor."""
        escapes = "".join(f"\\u{ord(one):04x}" for one in BLANKS)
        if self.name == "sqlite":
            return call("TRIM", self.as_text(value), call("CHAR", *(whole(ord(one)) for one in BLANKS)))
        if self.name == "spark":
            return call("BTRIM", self.as_text(value), exp.Var(this=f"'{escapes}'"))
        if self.name == "postgres":
            text = call("BTRIM", self.as_text(value), exp.Var(this=f"E'{escapes}'"))
        else:
            blanks = r"[\t-\r\x85\pZ]+"
            pattern = exp.Literal.string(f"^{blanks}|{blanks}$")
            every = exp.Literal.string("g")
            text = call("REGEXP_REPLACE", self.as_text(value), pattern, exp.Literal.string(""), every)
        return exp.Collate(this=text, expression=exp.Identifier(this="C", quoted=True))
