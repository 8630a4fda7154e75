"""Time scalebook and its peers as whole processes, in turn, and print the tables of docs/performance.md.

This process imports nothing heavy, since a child's peak memory starts from its parent's.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
# A title, rows and features.
TABLES = {
    "main": ("Parquet, 4,000,000 x 50", 4_000_000, 50),
    "csv": ("CSV, 1,000,000 x 50", 1_000_000, 50),
    "wide": ("100,000 x 2,000", 100_000, 2_000),
    "one-group": ("One row group, 4,000,000 x 50", 4_000_000, 50),
    "files": ("1,000 files, 4,000,000 x 50", 4_000_000, 50),
    "categorical": ("With 39 dummies, 2,000,000 x 50", 2_000_000, 50),
}
SCALEBOOK = [sys.executable, "-m", "scalebook"]


def script(name, *arguments):
    return [sys.executable, str(HERE / name), *map(str, arguments)]


def measure(command, folder):
    """Seconds, and peak resident memory in MB."""
    os.sync()  # No one pays for flushing another's output.
    began = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed:\n{said.decode()}")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_turn(commands, repeats, outputs=()):
    """Median seconds and median peak memory for each (command, folder)."""
    found = [[] for _ in commands]
    for _ in range(repeats):
        for output in outputs:
            shutil.rmtree(output, ignore_errors=True) if output.is_dir() else output.unlink(missing_ok=True)
        for results, (command, folder) in zip(found, commands, strict=True):
            results.append(measure(command, folder))
    return [tuple(map(statistics.median, zip(*results, strict=True))) for results in found]


def cell(result):
    return f"{result[0]:.1f} s, {result[1]:,.0f} MB"


def compare(name, folder, options):
    title, rows, width = TABLES[name]
    subprocess.run(script("tables.py", folder, name, int(rows * options.scale), width), check=True)
    source = next(folder.glob("data*")).name
    transform = ["transform", "scale.parquet", source, "-o", "scalebook.parquet"]
    jobs = {
        "fit": (["fit", "scale.toml", "-o", "scale.parquet"], "sklearn_fit", "polars_fit"),
        "transform": ([*transform, "--store", "store"], "sklearn_transform", "polars_transform"),
    }
    if name == "main":
        jobs["fit, peer handed its split"] = (jobs["fit"][0], "sklearn_fit_presplit")
        jobs["transform, no store"] = (transform, "sklearn_transform")
        jobs["fit with CV"] = (["fit", "cv.toml", "-o", "cv.parquet"], "sklearn_cv")
    for job, (arguments, *peers) in jobs.items():
        commands = [[*SCALEBOOK, *arguments], *(script("peers.py", peer) for peer in peers)]
        writers = ("scalebook", "sklearn", "polars")[: len(commands)] if "transform" in job else ()
        outputs = [folder / f"{who}.parquet" for who in writers]
        ours, theirs, *bare = in_turn([(command, folder) for command in commands], options.repeats, outputs)
        limit = f"{cell(bare[0])} | {ours[0] / bare[0][0]:.1f}x" if bare else " | "
        print(
            f"| {title} | {job} | {cell(ours)} | {cell(theirs)} | {theirs[0] / ours[0]:.1f}x | {limit} |",
            flush=True,
        )
    subprocess.run(script("peers.py", "agree"), cwd=folder, check=True)


def growth(folder, options):
    sizes = [int(rows * options.scale) for rows in (1_000_000, 4_000_000, 10_000_000)]
    for rows in sizes:
        subprocess.run(script("tables.py", folder / str(rows), "main", rows, 50), check=True)
    commands = [([*SCALEBOOK, "run", "cv.toml"], folder / str(rows)) for rows in sizes]
    results = in_turn(commands, options.repeats, [folder / str(rows) / "out" for rows in sizes])
    for rows, result in zip(sizes, results, strict=True):
        print(f"| `run` with CV, {rows:,} x 50 | {cell(result)} |", flush=True)


def main():
    parts = [*TABLES, "growth", "latency"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    options = parser.parse_args()
    # Peers get the fastest BLAS kernel that the processor has, and no one writes to a real store.
    for name in (
        "OPENBLAS_CORETYPE",
        "OPENBLAS_L2_SIZE",
        "OPENBLAS_NUM_THREADS",
        "SCALEBOOK_STORE",
        "PYTHONDONTWRITEBYTECODE",
    ):
        os.environ.pop(name, None)
    print("| Table | Job | scalebook | pandas, scikit-learn | Speed-up | Bare Polars | Our time over its |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in (name for name in TABLES if name in options.only):
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options)
    print("\n| Measure | Result |\n|---|--:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        if "growth" in options.only:
            growth(Path(folder), options)
        if "latency" in options.only:
            print(f"| `--help` | {in_turn([([*SCALEBOOK, '--help'], folder)], 9)[0][0]:.2f} s |", flush=True)
            subprocess.run(script("latency.py", int(50_000 * options.scale)), cwd=folder, check=True)


if __name__ == "__main__":
    main()
