"""A config's SQL: the formulas under [derived], and the condition data.where."""

from itertools import islice

from scalebook import limits
from scalebook.config import Config
from scalebook.design import nodes
from scalebook.design.design import Derived
from scalebook.errors import ConfigError
from scalebook.phrases import listed
from scalebook.sources.filtered import FilteredSource
from scalebook.sources.row_filter import RowFilter
from scalebook.sources.source import Source

_REMEDY = (
    "A formula has columns, numbers, + - * /, brackets, least, greatest, abs, ln, exp and sqrt. "
    'Put a name that has spaces or signs in double quotes, as in "floor area".'
)


def derived_columns(config: Config) -> tuple[Derived, ...]:
    if not config.derived:
        return ()
    from scalebook.design import arithmetic

    formulas: dict[str, nodes.Number] = {}
    for name, text in config.derived.items():
        with arithmetic.explained(f"the formula derived.{name} = {text!r}", _REMEDY):
            formulas[name] = arithmetic.as_node(arithmetic.parsed(text), formulas)
            if any(islice(nodes.walk(formulas[name]), limits.FORMULA_NODES, None)):
                raise arithmetic.UnusableSql(f"it has over {limits.FORMULA_NODES} terms and operations")
            if not nodes.columns_of(formulas[name]):
                raise arithmetic.UnusableSql("it uses no column")
    columns = tuple(Derived(name, formula) for name, formula in formulas.items())
    _refuse_later_names(columns)
    _refuse_leaks(config, columns)
    return columns


def condition_of(config: Config) -> RowFilter | None:
    if config.data.where is None:
        return None
    from scalebook.design.condition_text import parse_condition

    formulas = {derived.column: derived.formula for derived in derived_columns(config)}
    return parse_condition(config.data.where, config.data, formulas)


def chosen_by(config: Config, source: Source) -> Source:
    """The source under data.where."""
    condition = condition_of(config)
    return source if condition is None else FilteredSource(source, condition)


def _refuse_later_names(columns: tuple[Derived, ...]) -> None:
    """Earlier names have been replaced by their formulas, so any that is left is not an earlier one."""
    names = {derived.column for derived in columns}
    for derived in columns:
        if later := [name for name in derived.ingredients if name in names]:
            raise ConfigError(
                f"the formula derived.{derived.column} uses {listed(later)}, which is not derived before it",
                "Define each derived column before its use, under a name that no input column has.",
            )


def _refuse_leaks(config: Config, columns: tuple[Derived, ...]) -> None:
    """What a prediction needs must not be made from all that the target is made from."""
    roles = config.columns
    if roles.target is None:
        return
    ingredients = {derived.column: derived.ingredients for derived in columns}
    of_target = ingredients.get(roles.target, (roles.target,))
    for name in filter(None, (*roles.numeric, *roles.categorical, roles.exposure, roles.offset)):
        if set(of_target) <= set(ingredients.get(name, (name,))):
            shared = f": both come from {listed(of_target)}" if roles.target in ingredients else ""
            raise ConfigError(
                f"{name} is derived from the target {roles.target}, and would give it away{shared}",
                "Remove it from [columns], or derive it from what is known at the time of prediction.",
            )
