"""Before any model: each column's distribution in the training rows, and the target by it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from scalebook.config import Config
from scalebook.config.sections import Scaling
from scalebook.config.steps import Steps
from scalebook.design.axes import labels_of
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL
from scalebook.design.nodes import Band, Level, Value
from scalebook.errors import DataError
from scalebook.learn.block_reader import BlockReader
from scalebook.learn.first_pass import first_pass
from scalebook.learn.sources import Sources
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.parallel.threads import Execution
from scalebook.phrases import counted, figure, natural_order, number_text
from scalebook.results import Json
from scalebook.scoring.small_groups import FEWEST_ROWS, withheld_among
from scalebook.sources.source import unchanged
from scalebook.statistics.aggregates import code_counts, code_sums
from scalebook.statistics.blocks import TrainingBlock
from scalebook.statistics.engine import Engine
from scalebook.statistics.folds import Folds
from scalebook.statistics.histogram import Histogram, HistogramOf
from scalebook.statistics.questions import Grouping, Question
from scalebook.statistics.summary import Summary

_MOST_GROUPS = 30
_BANDS = 20
_TAIL = 0.005  # The bands are of one width but for this share of the rows on each side.
_SKEW = 20  # A number is cut at 1, 2, 5, 10 and so on if its top is so many times its median.


class _Totals(dict[str, Floats]):
    """By level: the rows, the exposure and the target's total. The last two are weighted."""

    def merge(self, other: "_Totals") -> "_Totals":
        return _Totals(self | {level: self.get(level, 0) + sums for level, sums in other.items()})


@dataclass(frozen=True)
class _TotalsBy(Question[_Totals]):
    grouping: Grouping
    target: str | None
    exposure: str | None

    def answer(self, block: TrainingBlock, values: Values) -> _Totals:
        levels, codes = self.grouping.coded(block, values)
        weights = np.ones(len(block)) if block.weights is None else block.weights
        exposure, target = block.column(self.exposure), block.column(self.target)
        columns = {
            "exposure": weights if exposure is None else weights * exposure,
            "observed": 0 * weights if target is None else weights * target,
        }
        table = np.array([code_counts(codes, len(levels)), *code_sums(codes, len(levels), columns).values()])
        return _Totals(
            {level or MISSING_LEVEL: sums for level, sums in zip(levels, table.T, strict=True) if sums[0]}
        )


def for_exploring(config: Config) -> Config:
    """It has the same rows and split. It has no steps and no model, and so refuses no gap."""
    pooled = {name: Steps(pool_below=FEWEST_ROWS) for name in config.columns.categorical}
    scaling = Scaling(missing="mean", missing_target="skip")
    columns = config.columns.model_copy(update={"interactions": ()})
    return config.model_copy(
        update={"model": None, "features": pooled, "scaling": scaling, "columns": columns}
    )


def exploration(config: Config, sources: Sources, execution: Execution) -> Json:
    """`sources` were opened for the config that `for_exploring` gives."""
    plain, roles = for_exploring(config), config.columns
    response = sources.response(config, execution)
    reader = BlockReader(plain, sources.splitter, None, response)
    with unchanged(sources.parts), ExitStack() as stack:
        scan = first_pass(reader, sources.main, execution, stack)
        inputs = scan.inputs.get(0)
        if inputs is None or inputs.rows < FEWEST_ROWS:
            raise DataError(
                f"explore needs {FEWEST_ROWS} training rows, and found {inputs.rows if inputs else 0}",
                "Check the data and the [split] section.",
            )
        engine = Engine(scan.blocks, Folds((0,), is_by_time=False), scan.inputs)
        histograms = engine.one_pass([HistogramOf(Value(name)) for name in reader.columns])
        bands = {
            name: _bands(name, by_fold[0]) for name, by_fold in zip(reader.columns, histograms, strict=True)
        }
        groupings = bands | {name: Grouping(Level(name)) for name in roles.categorical}
        questions = [_TotalsBy(grouping, roles.target, roles.exposure) for grouping in groupings.values()]
        totals = {
            name: by_fold[0] for name, by_fold in zip(groupings, engine.one_pass(questions), strict=True)
        }
    described = {name: _number(name, bands[name], totals[name], inputs) for name in bands}
    described |= {name: _category(name, totals[name], config) for name in roles.categorical}
    target = described.pop(roles.target) if roles.target is not None else None
    if target is None:
        for group in (group for column in described.values() for group in column["groups"]):
            group["observed"] = None
    else:
        _, exposure, observed = sum(totals[target["column"]].values(), np.zeros(3)).tolist()
        target |= {"exposure": exposure, "observed": observed}
    return {"rows": inputs.rows, "target": target, "columns": list(described.values())}


def _bands(name: str, histogram: Histogram) -> Grouping:
    """Each value if there are few, and else round bands. A small group joins the next band."""
    values = histogram.values
    has_each_value = len(values) <= _MOST_GROUPS and not histogram.dropped_bits
    candidates = values[1:] if has_each_value or len(values) < 2 else _round_edges(histogram)
    below = np.append(0, np.cumsum(histogram.rows))
    edges, rows_so_far = [], 0
    for edge, rows in zip(candidates.tolist(), below[np.searchsorted(values, candidates)], strict=True):
        if rows - rows_so_far >= FEWEST_ROWS and below[-1] - rows >= FEWEST_ROWS:
            edges.append(edge)
            rows_so_far = rows
    labels = list(labels_of(tuple(edges)))
    starts = [0, *np.searchsorted(values, edges).tolist(), len(values)]
    for band, (start, stop) in enumerate(pairwise(starts)):
        if stop == start + 1 and not (histogram.dropped_bits and values[start]):
            labels[band] = number_text(values[start])
    return Grouping(Band(Value(name), tuple(edges)), tuple(labels))


def _round_edges(histogram: Histogram) -> Floats:
    values, shares = histogram.values, np.cumsum(histogram.rows) / histogram.rows.sum()
    low, median, high = values[np.searchsorted(shares, [_TAIL, 0.5, 1 - _TAIL])].tolist()
    if low == high:
        low, high = values[[0, -1]].tolist()
    if low >= 0 and high > _SKEW * median:
        positive, rows = values[values > 0], np.cumsum(histogram.rows[values > 0])
        first = positive[np.searchsorted(rows, _TAIL * rows[-1])]
        powers = range(
            math.floor(math.log10(max(first, values[-1] / 1e9))), math.ceil(math.log10(values[-1])) + 1
        )
        edges = [float(f"{size}e{power}") for power in powers for size in (1, 2, 5)]
        # Zeros, such as policies without a claim, get a band of their own.
        return np.array([float(f"1e{math.floor(math.log10(positive[0]))}"), *edges])
    power = math.floor(math.log10((high - low) / _BANDS))
    size = next(size for size in (1, 2, 5, 10, 20) if (high - low) / (size * 10.0**power) <= _MOST_GROUPS - 2)
    counts = range(math.ceil(low / (size * 10.0**power)), math.floor(high / (size * 10.0**power)) + 1)
    return np.array([float(f"{size * count}e{power}") for count in counts])


def _number(name: str, bands: Grouping, totals: _Totals, inputs: Summary) -> Json:
    moments: Moments = inputs.moments.taken([inputs.positions[Value(name)]])
    count = int(moments.count[0])
    figures = {"minimum": moments.minimum, "mean": moments.mean, "maximum": moments.maximum}
    facts = {key: float(values[0]) if count else None for key, values in figures.items()}
    summary = "always missing"
    if count:
        summary = f"{figure(facts['minimum'])} to {figure(facts['maximum'])}, mean {figure(facts['mean'], 4)}"
    ordered = {level: totals[level] for level in (*(bands.levels or ()), MISSING_LEVEL) if level in totals}
    heading = {"column": name, "kind": "numeric", "missing": inputs.rows - count, "summary": summary}
    return heading | facts | _disclosed(ordered)


def _category(name: str, totals: _Totals, config: Config) -> Json:
    """Levels that are thin, that the config pools, or that are past the commonest ones are shown as one."""
    steps = config.steps_of(name)
    fewest = steps.pool_below or 0
    if fewest < 1:
        fewest *= sum(sums[0] for sums in totals.values())
    commonest = sorted(natural_order(totals), key=lambda level: -totals[level][0])[:_MOST_GROUPS]
    named = [level for level in commonest if totals[level][0] >= max(FEWEST_ROWS, fewest)]
    order = dict.fromkeys([*steps.order, *natural_order(named)])
    ordered = {level: totals[level] for level in order if level in named}
    if rest := [sums for level, sums in totals.items() if level not in ordered]:
        ordered[OTHER_LEVEL] = np.sum(rest, axis=0)
    levels, missing = len(totals.keys() - {MISSING_LEVEL}), int(totals.get(MISSING_LEVEL, [0])[0])
    heading = {"column": name, "kind": "categorical", "missing": missing, "summary": counted(levels, "level")}
    return heading | {"levels": levels} | _disclosed(ordered)


def _disclosed(totals: Mapping[str, Floats]) -> Json:
    withheld = withheld_among({level: int(sums[0]) for level, sums in totals.items()})
    groups = [
        {"level": level, "rows": int(sums[0]), "exposure": float(sums[1]), "observed": float(sums[2])}
        for level, sums in totals.items()
        if level not in withheld
    ]
    return {"groups": groups, "withheld_levels": len(withheld)}
