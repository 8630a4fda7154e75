"""Time an artifact's methods on frames in memory, beside scikit-learn: frames.py [--kinds KIND ...].

Each cell is scikit-learn's time over scalebook's, so above 1 we are faster.
"""

import argparse
import statistics
import time
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scalebook as sb
from scalebook.sklearn import ScalebookScaler

SHAPES = [(1, 10), (1000, 10), (100_000, 10), (1_000_000, 10), (1, 200), (1000, 200), (100_000, 200)]
SHAPES += [(1, 2000), (1000, 2000), (10_000, 1000)]
KINDS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "numpy": None}
VERBS = ("transform", "inverse_transform", "predict", "fit")


def columns_of(rows, width, seed):
    """Synthetic features, each with its own center and scale."""
    values = np.random.default_rng(seed).normal(size=(width, rows))
    return {f"x{index}": (column + 5) * (1 + index % 7) * 10 for index, column in enumerate(values)}


def frame_of(kind, columns):
    return np.column_stack(list(columns.values())) if kind == "numpy" else KINDS[kind](columns)


def ratio(ours, theirs, seconds):
    """Of the median times. The two take turns, after one call each to warm up."""
    times, began = ([], []), time.perf_counter()
    while len(times[0]) < 4 or (time.perf_counter() - began < seconds and len(times[0]) < 200):
        for own, call in zip(times, (ours, theirs), strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    mine, other = (statistics.median(own[1:]) for own in times)
    return other / mine, mine


def calls_for(kind, rows, width):
    """For each verb: our call, and scikit-learn's. Both transforms give the kind of frame that they get."""
    training = columns_of(3000, width, 0)
    target, names = np.random.default_rng(2).normal(size=3000), list(training)
    config = sb.Config(split={"method": "none"}, columns={"numeric": names}, scaling={"ddof": 0})
    # scikit-learn takes no Arrow table, so its user would convert one.
    peer_kind = "pandas" if kind == "arrow" else kind
    to_peer = pa.Table.to_pandas if kind == "arrow" else lambda frame: frame
    scaler = StandardScaler().set_output(transform="default" if kind == "numpy" else peer_kind)
    pipeline = make_pipeline(scaler, Ridge()).fit(frame_of(peer_kind, training), target)
    coefficients = {"const": pipeline[1].intercept_, **dict(zip(names, pipeline[1].coef_, strict=True))}
    artifact = sb.fit(config, pl.DataFrame(training)).with_coefficients(coefficients, accept=True)
    ours = ScalebookScaler(ddof=0).fit(frame_of(kind, training)) if kind == "numpy" else artifact
    raw = frame_of(kind, columns_of(rows, width, 1))
    scaled = ours.transform(raw)
    np.testing.assert_allclose(np.asarray(to_peer(scaled)), scaler.transform(to_peer(raw)), atol=1e-9)
    calls = {
        "transform": (partial(ours.transform, raw), lambda: scaler.transform(to_peer(raw))),
        "inverse_transform": (
            partial(ours.inverse_transform, scaled),
            lambda: scaler.inverse_transform(to_peer(scaled)),
        ),
    }
    if kind != "numpy":
        calls["predict"] = partial(artifact.predict, raw), lambda: pipeline.predict(to_peer(raw))
    if kind != "numpy" and rows > 1:
        calls["fit"] = partial(sb.fit, config, raw), lambda: StandardScaler().fit(to_peer(raw))
    return calls


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--verbs", nargs="+", choices=VERBS, default=VERBS)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each cell")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    options = parser.parse_args()
    print(f"| Frame | Rows x columns | {' | '.join(f'`{verb}`' for verb in options.verbs)} |")
    print(f"|---|--:|{'--:|' * len(options.verbs)}")
    for kind in options.kinds:
        ratios = []
        for rows, width in SHAPES:
            calls, cells = calls_for(kind, max(int(rows * options.scale), 1), width), []
            for verb in options.verbs:
                speed_up, seconds = ratio(*calls[verb], options.seconds) if verb in calls else (None, None)
                cells.append(f"{speed_up:.2f} ({1000 * seconds:,.1f} ms)" if speed_up else "")
                ratios += [speed_up] if speed_up and verb != "fit" else []
            print(f"| {kind} | {rows:,} x {width:,} | {' | '.join(cells)} |", flush=True)
        if ratios:
            print(f"| {kind} | The median, without fits | {statistics.median(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
