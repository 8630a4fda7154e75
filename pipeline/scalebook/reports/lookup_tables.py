"""A model with a log link as tables for a rating engine. A row's matches, multiplied, give its rate."""

import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.artifact.artifact import Artifact
from scalebook.design import nodes
from scalebook.design.axes import band_starts, edges_in, tabulated
from scalebook.design.design import RATE_LIMIT, Design
from scalebook.design.levels import MISSING, MISSING_LEVEL, OTHER_LEVEL, UNSEEN, LevelInput
from scalebook.errors import ConfigError
from scalebook.numerics.arrays import Floats
from scalebook.phrases import listed, natural_order, number_text
from scalebook.reports import curves

INDEX = "tables.json"
_TOLERANCE = math.log(1.0045)  # for all of a row's curves together. The promise is 0.5%.
_Cells = dict[str, list[str | None]]  # by header


@dataclass(frozen=True, eq=False)
class _Axis:
    """One input of a table."""

    column: str
    cells: _Cells
    points: np.ndarray  # a row for each of the table's lines, with values or codes that stand for it
    is_missing: np.ndarray  # the line for a missing number


def lookup_tables(artifact: Artifact) -> dict[str, bytes]:
    """By their paths within a folder."""
    design = artifact.design
    if design.model.link != "log":
        raise ConfigError(
            f"tables of relativities need a log link, and this model's is {design.model.link}",
            "Fit a poisson, gamma or tweedie model, or export the prediction as SQL or ONNX.",
        )
    by_inputs = _features_by_inputs(design)
    curved = {columns: _curved_columns(design, positions) for columns, positions in by_inputs.items()}
    room = 2 * _TOLERANCE / max(sum(map(len, curved.values())), 1)
    files, listing, base = {}, [], design.model.intercept
    for (columns, positions), name in zip(by_inputs.items(), _file_names(list(by_inputs)), strict=True):
        axes = _axes(artifact, columns, positions, curved[columns], room)
        effects = _effects(design, positions, axes)
        at_base = float(effects[tuple(_base_line(artifact, axis) for axis in axes)])
        base += at_base
        table, has_missing = _table(axes, effects - at_base)
        files[name] = table.filter(~has_missing).write_csv().encode()
        if has_missing.any():
            files[f"missing/{name}"] = table.filter(has_missing).write_csv().encode()
        listing.append({"file": name, "inputs": columns, "is_exact": not curved[columns]})
    files["base.csv"] = f"relativity\n{math.exp(base)!r}\n".encode()
    return files | {INDEX: _index(artifact, listing, sorted(files))}


def _features_by_inputs(design: Design) -> dict[tuple[str, ...], list[int]]:
    spelled: dict[frozenset[str], tuple[str, ...]] = {}
    by_inputs = defaultdict(list)
    for position, feature in enumerate(design.features):
        columns = nodes.columns_of(feature.value)
        by_inputs[spelled.setdefault(frozenset(columns), columns)].append(position)
    return dict(by_inputs)


def _curved_columns(design: Design, positions: Sequence[int]) -> set[str]:
    """The numbers that enter these features by their value, and not only by their band."""

    def within(node: nodes.Node) -> Iterator[str]:
        if isinstance(node, nodes.Value):
            yield node.column
        elif not isinstance(node, nodes.Band | nodes.IsMissing):
            for operand in nodes.operands(node):
                yield from within(operand)

    features = (design.features[position] for position in positions if design.model.slopes[position])
    return {column for feature in features for column in within(feature.value)}


def _file_names(inputs: Sequence[tuple[str, ...]]) -> list[str]:
    """They differ even where a file system ignores letter case."""
    names = ["base.csv"]
    for columns in inputs:
        stem = "-".join(re.sub(r"\W+", "_", column).strip("_")[:40] or "column" for column in columns)
        candidates = (f"{stem}{f'-{count}' if count > 1 else ''}.csv" for count in itertools.count(1))
        names.append(next(name for name in candidates if name.lower() not in map(str.lower, names)))
    return names[1:]


def _axes(
    artifact: Artifact, columns: tuple[str, ...], positions: Sequence[int], curved: set[str], room: float
) -> list[_Axis]:
    design = artifact.design
    categories = {category.column: category for category in design.categories}
    expressions = [design.features[position].value for position in positions]
    edges = {column: edges_in(expressions, column) for column in columns if column not in categories}
    axes = {column: _of_levels(categories[column]) for column in columns if column in categories}
    axes |= {
        column: _of_bands(design, column, own, band_starts(own)[:, None]) for column, own in edges.items()
    }
    ranges = {
        number.column: (number.minimum, number.maximum) for number in artifact.preparation.baseline.numbers
    }
    for column in curved:
        # Until it is cut, another curve is stood for by points across its training range.
        axes[column] = _of_bands(design, column, (), np.linspace(*ranges[column], 17)[None])
    coarse = {column: np.unique(axis.points) for column, axis in axes.items()}
    effect = partial(tabulated, design.effect_of(positions), levels=categories)
    # A fill would hide where a function's domain ends.
    unfilled = partial(tabulated, nodes.unfilled(design.effect_of(positions)), levels=categories)
    try:
        for column in sorted(curved):
            others = {other: points for other, points in coarse.items() if other != column}
            observed = {other: points[~np.isnan(points)] for other, points in others.items()}
            low, high = curves.reach(unfilled, column, *ranges[column], observed)
            fixed = np.union1d([low, high], edges[column])
            most = limits.LOOKUP_ROWS // math.prod(len(axes[other].points) for other in others)
            fine = curves.fine_edges(effect, column, fixed, others, room, most)
            axes[column] = _of_curve(design, column, fine, edges[column])
    except curves.TooManyCellsError:
        raise ConfigError(
            f"the effect of {listed(columns)} needs over {limits.LOOKUP_ROWS:,} rows to be within 0.5%",
            "Give those numbers bands or a shape, and fit again; or export the prediction as SQL or ONNX.",
        ) from None
    return [axes[column] for column in columns]


def _of_levels(category: LevelInput) -> _Axis:
    """The line (other) is for any level that is not listed. Without it, such a level has no price."""
    category = category.without_needless_names()
    named = dict(category.aliases) | {level: code for code, level in enumerate(category.levels)}
    policies = {MISSING_LEVEL: category.resolved(MISSING), OTHER_LEVEL: category.resolved(UNSEEN)}
    codes = {level: named[level] for level in natural_order(named.keys() - policies.keys())}
    codes |= {level: code for level, code in policies.items() if code is not None}
    points = np.array(list(codes.values()))[:, None]
    return _Axis(category.column, {category.column: list(codes)}, points, np.zeros(len(codes), bool))


def _of_bands(design: Design, column: str, edges: Sequence[float], points: Floats) -> _Axis:
    texts = [None, *map(number_text, edges), None]
    starts, ends = texts[:-1], texts[1:]
    if any(number.column == column and not number.required for number in design.numbers):
        starts, ends = [*starts, MISSING_LEVEL], [*ends, MISSING_LEVEL]
        points = np.vstack([points, np.full(points.shape[1], np.nan)])
    return _Axis(column, {f"{column}_from": starts, f"{column}_below": ends}, points, np.isnan(points[:, 0]))


def _of_curve(design: Design, column: str, fine: Floats, band_edges: tuple[float, ...]) -> _Axis:
    """The outer bands are open. A band of the model's that begins at an end gets a line beyond it."""
    points, edges = curves.samples_in(fine), fine[1:-1].tolist()
    if fine[0] in band_edges:
        points, edges = (
            np.vstack([np.full(points.shape[1], np.nextafter(fine[0], -np.inf)), points]),
            [fine[0], *edges],
        )
    if fine[-1] in band_edges:
        points, edges = np.vstack([points, np.full(points.shape[1], fine[-1])]), [*edges, fine[-1]]
    return _of_bands(design, column, edges, points)


def _effects(design: Design, positions: Sequence[int], axes: Sequence[_Axis]) -> Floats:
    """For each cell, halfway between its least and its greatest effect. NaN outside a function's domain."""
    points = {axis.column: axis.points[:, [0, -1]] if len(axes) > 1 else axis.points for axis in axes}
    levels = {category.column for category in design.categories}
    flat = {column: own.ravel() for column, own in points.items()}
    values = tabulated(design.effect_of(positions), flat, levels)
    values = values.reshape([size for own in points.values() for size in own.shape])
    within_cells = tuple(range(1, values.ndim, 2))
    return np.asarray(values.min(axis=within_cells) / 2 + values.max(axis=within_cells) / 2)


def _base_line(artifact: Artifact, axis: _Axis) -> int:
    """That of the reference level, or else of the training mean."""
    design = artifact.design
    for number in artifact.preparation.baseline.numbers:
        if number.column == axis.column:
            return max(int((axis.points[:, 0] <= number.center).sum()) - 1, 0)
    reference = next((factor.reference for factor in design.factors if factor.name == axis.column), 0)
    return int((axis.points[:, 0] == reference).argmax())


def _table(axes: Sequence[_Axis], effects: Floats) -> tuple[pl.DataFrame, pl.Series]:
    """Also says which of its rows are for a missing number."""
    is_priced = np.isfinite(effects.ravel())
    lines = np.indices(effects.shape).reshape(len(axes), -1)[:, is_priced]
    columns = [
        pl.Series(header, cells, pl.String).gather(own)
        for axis, own in zip(axes, lines, strict=True)
        for header, cells in axis.cells.items()
    ]
    columns.append(pl.Series("relativity", np.exp(effects.ravel()[is_priced])))
    if len({column.name for column in columns}) < len(columns):
        raise ConfigError(
            f"the table of {listed(axis.column for axis in axes)} would have one header twice",
            "Rename that column, and fit again.",
        )
    has_missing = np.any([axis.is_missing[own] for axis, own in zip(axes, lines, strict=True)], axis=0)
    return pl.DataFrame(columns), pl.Series(has_missing)


def _index(artifact: Artifact, tables: Sequence[Mapping[str, object]], files: Sequence[str]) -> bytes:
    """What an engine needs beside the relativities."""
    equation = artifact.design.model
    steps = artifact.manifest.steps
    index = {
        "artifact": artifact.id,
        "name": artifact.config.name,
        **{key: getattr(equation, key) for key in ("exposure", "offset", "minimum", "maximum")},
        "refused_above": equation.highest_rate and RATE_LIMIT * equation.highest_rate,
        "derived": {
            column.column: steps[column.column][0].partition("Derived as ")[2].removesuffix(".")
            for column in artifact.design.derived
        },
        "training_ranges": {
            number.column: [number.minimum, number.maximum]
            for number in artifact.preparation.baseline.numbers
        },
        "tables": tables,
        "files": files,
    }
    return json.dumps(index, indent=2, ensure_ascii=False).encode() + b"\n"
