"""Make a tariff's artifact from its models and its request."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.conversion import with_equation
from scalebook.artifact.manifest import Category, SourceFile, StoredTariff, TariffModel, Training
from scalebook.artifact.storing import stored
from scalebook.config import Config
from scalebook.config.tariff import Tariff
from scalebook.design import nodes
from scalebook.design.design import Design, Feature, Response
from scalebook.errors import ConfigError
from scalebook.phrases import listed
from scalebook.tariff.inputs import Inputs, joint_inputs
from scalebook.tariff.overrides import overridden
from scalebook.tariff.product import Product, product_of

_POWER = 1.5  # A product of models is scored as a Tweedie model of this power.


@dataclass(frozen=True)
class Balance:
    """What keeps the total on some rows as it was before the overrides."""

    factor: float = 1.0
    total: float | None = None
    by_override: Sequence[Mapping[str, Any]] = ()  # more fields for each one's record
    sources: Sequence[SourceFile] = ()


def combined(name: str, request: Tariff, parents: Sequence[Artifact], balance: Balance) -> Artifact:
    models = _by_name(parents)
    _check(models)
    designs = {label: model.design for label, model in models.items()}
    inputs = joint_inputs(designs)
    product, overrides = overridden(product_of(designs, inputs), request.overrides)
    for index, effect in enumerate(balance.by_override):
        overrides[index] = overrides[index].model_copy(update=effect)
    design, slopes = _design(product, inputs, parents, request.target)
    model = _model_facts(parents)
    level = request.loading * balance.factor
    if all(rates := [parent.model.highest_rate or 0 for parent in parents]):
        rises = (max(override.relativity / override.fitted, 1) for override in overrides)
        model["highest_rate"] = math.prod([*rates, *rises, level])
    # The gate and the drift measures go by the model that has the most rows.
    by_size = sorted(parents, key=lambda parent: -_rows_used(parent))
    sources = dict.fromkeys(source for parent in parents for source in parent.manifest.sources)
    table, manifest = stored(
        design,
        _config(name, design, model, by_size[0].config),
        {},
        origin="combined",
        rows=by_size[0].manifest.rows,
        training=_training(design, by_size),
        categories=_categories(design, by_size),
        steps=_steps(models),
        sources=(*sources, *balance.sources),
        tariff=StoredTariff(
            models=tuple(TariffModel(name=label, id=parent.id) for label, parent in models.items()),
            **request.model_dump(include={"loading", "minimum", "maximum"}),
            overrides=tuple(overrides),
            balance=balance.factor,
            total=balance.total,
        ),
    )
    return Artifact.sealed(
        *with_equation(table, manifest, product.intercept + math.log(level), slopes, **model)
    )


def request_of(tariff: Artifact) -> Tariff:
    """What combines this tariff again, given its balance."""
    record, response = tariff.manifest.tariff, tariff.design.response
    assert record is not None
    overrides: dict[str, dict[str, float]] = {}
    for override in record.overrides:
        overrides.setdefault(override.column, {})[override.level] = override.relativity
    return Tariff(
        models=tuple(model.id for model in record.models),
        target=response.column if response and not response.is_average else None,
        overrides=overrides,
        **record.model_dump(include={"loading", "minimum", "maximum"}),
    )


def _by_name(parents: Sequence[Artifact]) -> dict[str, Artifact]:
    if len(set(parents)) < len(parents):
        raise ConfigError("tariff.models lists one model twice, which would square its rate", "List it once.")
    names = [parent.config.name for parent in parents]
    labels = [
        name if names.count(name) == 1 else f"{name} {parent.id[:12]}"
        for name, parent in zip(names, parents, strict=True)
    ]
    return dict(zip(labels, parents, strict=True))


def _check(models: Mapping[str, Artifact]) -> None:
    for name, artifact in models.items():
        model = artifact.manifest.model
        if model is None or model.link != "log":
            cause = "only scales" if model is None else f"has the {model.link} link"
            raise ConfigError(
                f"a tariff multiplies models with a log link, and {name} {cause}",
                "Fit it as a poisson, gamma or tweedie model.",
            )
        if artifact.manifest.tariff:
            raise ConfigError(f"{name} is a tariff itself", "List its models instead.")
        if artifact.manifest.training is None:
            raise ConfigError(
                f"{name} has imported constants, so a tariff could not judge its rows", "Fit the constants."
            )
    extras = {name: model.design.model.extra_column for name, model in models.items()}
    exposures = [f"{column} in {name}" for name, column in extras.items() if column is not None]
    if len(exposures) > 1:
        raise ConfigError(
            f"a tariff has one exposure or offset, and the models have {len(exposures)}: {listed(exposures)}",
            "The price would grow with both. Give a severity the claim count as its weight instead.",
        )


def _design(
    product: Product, inputs: Inputs, parents: Sequence[Artifact], target: str | None
) -> tuple[Design, np.ndarray]:
    """Also gives its slopes."""
    terms = list(product.terms)
    for table in product.tables:
        factor = table.factor
        for code, (level, effect) in enumerate(zip(factor.levels, table.effects.tolist(), strict=True)):
            dummy = Feature(
                f"{factor.name}={level}", nodes.Indicator(factor.code, code), 0.0, 1.0, factor.name, level
            )
            terms += [(dummy, effect)] if code != factor.reference else []
    factors = tuple(table.factor for table in product.tables)
    with_dummies = {factor.name for factor in factors}
    design = Design(
        numbers=inputs.numbers,
        categories=tuple(levels.input for levels in inputs.categories.values()),
        factors=factors,
        features=tuple(feature for feature, _ in terms),
        reading=inputs.reading,
        units=inputs.units,
        columns=tuple(dict.fromkeys(column for parent in parents for column in parent.inputs)),
        groups=tuple(column for column in inputs.categories if column not in with_dummies),
        derived=inputs.derived,
    )
    return _with_target(design, parents, target), np.array([slope for _, slope in terms])


def _with_target(design: Design, parents: Sequence[Artifact], target: str | None) -> Design:
    response = _response([parent.design.response for parent in parents], target)
    if response is None:
        return design
    if response.column in design.features_of:
        raise ConfigError(f"tariff.target is {target}, which a model has as a feature", "Name the outcome.")
    formulas = {column.column: column for parent in parents for column in parent.design.derived}
    needed = [formulas[name] for name in (response.column, response.weight) if name in formulas]
    return replace(design, response=response, derived=tuple(dict.fromkeys([*design.derived, *needed])))


def _response(responses: Sequence[Response | None], target: str | None) -> Response | None:
    """Unless the request names it: that of a single model, or else a claim count times its average cost."""
    if len(responses) == 1 and responses[0] and target in (None, responses[0].column):
        return responses[0]
    if target:
        return Response(target)
    for count, cost in permutations(responses, 2) if len(responses) == 2 else ():
        if count and cost and cost.weight == count.column and count.weight is None:
            return replace(cost, is_average=True)
    return None


def _model_facts(parents: Sequence[Artifact]) -> dict[str, Any]:
    exposed = next((parent.model for parent in parents if parent.design.model.extra_column), parents[0].model)
    facts = exposed.model_dump(
        include={"link", "family", "power", "offset", "exposure", "weighs_by_exposure"}
    )
    if len(parents) > 1:
        facts |= {"family": "tweedie", "power": _POWER, "weighs_by_exposure": exposed.exposure is not None}
    return facts | {"origin": "combined"}


def _config(name: str, design: Design, model: Mapping[str, Any], lead: Config) -> Config:
    """The roles of the columns, and the lead model's split and drift thresholds."""
    features = {*(number.column for number in design.numbers), *(level.column for level in design.categories)}
    others = {"target": design.response.column if design.response else None}
    others |= {role: model[role] for role in ("exposure", "offset") if model[role] not in features}
    columns = {
        "numeric": [number.column for number in design.numbers],
        "categorical": [category.column for category in design.categories],
    }
    if not features:
        raise ConfigError(
            "no model has a feature, so the tariff would be one number", "Multiply the base rates."
        )
    return Config(
        name=name,
        data=design.reading.model_dump(exclude_defaults=True) | {"real_values": lead.data.real_values},
        split=lead.split.model_dump(exclude_defaults=True),
        drift=lead.drift.model_dump(exclude_defaults=True),
        columns=columns | others | {"units": design.units},
    )


def _rows_used(artifact: Artifact) -> int:
    rows = artifact.manifest.rows
    return rows.train - rows.unused if rows else 0


def _training(design: Design, by_size: Sequence[Artifact]) -> Training:
    trainings = [parent.manifest.training for parent in by_size if parent.manifest.training]
    by_column = {shape.column: shape for training in trainings[::-1] for shape in training.distributions}
    return Training(
        weight=trainings[0].weight,
        target_mean=trainings[0].target_mean if len(trainings) == 1 else None,
        target_deviation=trainings[0].target_deviation if len(trainings) == 1 else None,
        column_order=design.columns,
        distributions=tuple(by_column.values()),
        rules=2,
    )


def _categories(design: Design, by_size: Sequence[Artifact]) -> list[Category]:
    counted = {own.column: own for parent in by_size[::-1] for own in parent.manifest.categories}
    references = {factor.name: factor.levels[factor.reference] for factor in design.factors}
    categories = []
    for category in design.categories:
        own = counted[category.column]
        rows = dict(zip(own.levels, own.counts, strict=True))
        counts = tuple(rows.get(level, 0) for level in category.levels)
        joint = {"levels": category.levels, "reference": references.get(category.column), "counts": counts}
        categories.append(own.model_copy(update=joint))
    return categories


def _steps(models: Mapping[str, Artifact]) -> dict[str, tuple[str, ...]]:
    steps: dict[str, tuple[str, ...]] = {}
    for name, model in models.items():
        for column, sentences in model.manifest.steps.items():
            steps[column] = (*steps.get(column, ()), *(f"In {name}: {sentence}" for sentence in sentences))
    return steps
