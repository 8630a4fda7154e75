"""Time scalebook and its peers as whole processes, in turn, and print the tables of docs/performance.md.

This process imports nothing heavy, since a child's peak memory starts from its parent's.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from processes import HERE, SCALEBOOK, in_turn, measure, scalebook_in, script
from refit import refit

# A title, rows and features.
TABLES = {
    "main": ("Parquet, 4,000,000 x 50", 4_000_000, 50),
    "csv": ("CSV, 1,000,000 x 50", 1_000_000, 50),
    "wide": ("100,000 x 2,000", 100_000, 2_000),
    "one-group": ("One row group, 4,000,000 x 50", 4_000_000, 50),
    "files": ("1,000 files, 1,000,000 x 50", 1_000_000, 50),
    "categorical": ("With 39 dummies, 2,000,000 x 50", 2_000_000, 50),
}
COMPARED = []  # the rows of the table that --against adds


def beside_other(title, command, folder, options, keeps_store=False):
    """With --against, note how a command's time compares with that of the other checkout."""
    if options.against:
        theirs = [*scalebook_in(options.against.resolve()), *command[len(SCALEBOOK) :]]
        other, ours = in_turn([(theirs, folder), (command, folder)], options.repeats, (), keeps_store)
        COMPARED.append(f"| {title} | {ours[0]:.2f} s | {other[0]:.2f} s | {ours[0] / other[0]:.2f} |")


def cell(result):
    return f"{result[0]:.1f} s, {result[1]:,.0f} MB"


def make(folder, layout, rows, width):
    subprocess.run(script("tables.py", folder, layout, int(rows), width), check=True)


def compare(name, folder, options):
    title, rows, width = TABLES[name]
    make(folder, name, rows * options.scale, width)
    source = next(folder.glob("data*")).name
    transform = ["transform", "scale.parquet", source, "-o", "scalebook.parquet"]
    jobs = {
        "fit": (["fit", "scale.toml", "-o", "scale.parquet"], "sklearn_fit", "polars_fit", "duckdb_fit"),
        "transform": (
            [*transform, "--store", "store"],
            "sklearn_transform",
            "polars_transform",
            "duckdb_transform",
        ),
    }
    if name == "main":
        jobs["robust fit"] = (["fit", "robust.toml", "-o", "robust.parquet"], "sklearn_robust")
        jobs["fit with CV"] = (["fit", "cv.toml", "-o", "cv.parquet"], "sklearn_cv")
    for job, (arguments, *peers) in jobs.items():
        beside_other(f"{title}: {job}", [*SCALEBOOK, *arguments], folder, options)
        if job == "transform":
            subprocess.run(script("peers.py", "sklearn_on_our_split"), cwd=folder, check=True)
        commands = [[*SCALEBOOK, *arguments], *(script("peers.py", peer) for peer in peers)]
        writers = ("scalebook", "sklearn", "polars", "duckdb") if "transform" in job else ()
        outputs = [folder / f"{who}.parquet" for who in writers]
        ours, theirs, *bare = in_turn([(command, folder) for command in commands], options.repeats, outputs)
        limit = " | ".join(f"{seconds:.1f} s, {seconds / ours[0]:.1f}x" for seconds, _ in bare) or " | "
        print(
            f"| {title} | {job} | {cell(ours)} | {cell(theirs)} | {theirs[0] / ours[0]:.1f}x | {limit} |",
            flush=True,
        )
    subprocess.run(script("peers.py", "agree"), cwd=folder, check=True)


def side_by_side(title, ours, theirs, folder, repeats):
    mine, other = in_turn([(ours, folder), (theirs, folder)], repeats)
    print(
        f"| {title} | {cell(mine)} | {cell(other)} | {mine[0] / other[0]:.2f} | {other[0] / mine[0]:.1f}x |",
        flush=True,
    )


def fit(config):
    return [*SCALEBOOK, "fit", f"{config}.toml", "-o", f"{config}.parquet"]


def models(folder, options):
    def against(title, layout, rows, width, config, theirs):
        make(folder / layout, layout, max(rows * options.scale, 2 * width), width)
        beside_other(title, fit(config), folder / layout, options)
        side_by_side(title, fit(config), theirs, folder / layout, options.repeats)
        subprocess.run(script("peers.py", "models_agree"), cwd=folder / layout, check=True)

    title = "Poisson lasso, 400,000 x 50, 5 folds, 30 penalties; glum"
    against(title, "counts", 400_000, 50, "poisson", script("peers.py", "glum_cv"))
    title = "Lasso, 10,000 x 1,000 with 100 true slopes, 10 folds; LassoCV"
    against(title, "sparse", 10_000, 1000, "cv", script("peers.py", "sklearn_cv"))
    against("Lasso, 50,000 rows of a 1,000-level column; our ridge", "levels", 50_000, 1, "cv", fit("ridge"))
    if options.portfolios:
        portfolio = options.portfolios.resolve() / "beMTPL97.parquet"
        subprocess.run(script("belgian.py", "prepare", portfolio), cwd=folder, check=True)
        title = "Poisson lasso on beMTPL97 with pooled postcodes, 5 folds, 30 penalties; glum"
        beside_other(title, fit("belgian"), folder, options)
        side_by_side(title, fit("belgian"), script("belgian.py", "glum_cv"), folder, options.repeats)
        subprocess.run(script("belgian.py", "agree"), cwd=folder, check=True)


def motor(folder, options):
    if not options.portfolios:
        return
    subprocess.run(script("motor.py", "prepare", options.portfolios.resolve()), cwd=folder, check=True)
    for title, config, peer in (
        ("Shapes on freMTPL2; LightGBM", "shapes", "lightgbm_fit"),
        ("Shapes and up to 6 pairs; LightGBM", "pairs", "lightgbm_fit"),
        ("Poisson lasso on 134 dummies of it, 5 folds, 30 penalties; glmnet", "lasso", "glmnet_cv"),
    ):
        side_by_side(title, fit(config), script("motor.py", peer), folder, options.repeats)
    subprocess.run(script("motor.py", "agree"), cwd=folder, check=True)
    measure(fit("severity"), folder)
    measure([*SCALEBOOK, "predict", "shapes.parquet", "portfolio.parquet", "-o", "priced.parquet"], folder)
    explore = ["explore", "pairs.toml", "-o", "explore.html"]
    compare = ["evaluate", "pairs.parquet", "priced.parquet", "--by", "Density", "--against", "prediction"]
    for title, arguments in (
        ("`explore` of freMTPL2", explore),
        ("The page of the model with pairs", ["report", "pairs.parquet", "-o", "report.html"]),
        ("Its workbook", ["report", "pairs.parquet", "-o", "report.xlsx"]),
        ("`evaluate --by --against` of it", compare),
        ("`combine` of that model and a severity, rebalanced on all rows", ["combine", "tariff.toml"]),
        (
            "`report --tables` of the tariff",
            ["report", "tariff@latest", "--tables", "tables", "--store", "store"],
        ),
    ):
        print(f"| {title} | {cell(measure([*SCALEBOOK, *arguments], folder))} | | | |", flush=True)
    subprocess.run(script("motor.py", "prepare", options.portfolios.resolve(), 17), cwd=folder, check=True)
    for title, command in (
        ("Shapes and up to 6 pairs", fit("pairs")),
        ("The lasso", fit("lasso")),
        ("`explore`", [*SCALEBOOK, *explore]),
    ):
        print(f"| {title}, on 17 copies of its rows | {cell(measure(command, folder))} | | | |", flush=True)


def start(folder, options):
    make(folder, "main", 1000, 50)
    measure(fit("scale"), folder)
    transform = [*SCALEBOOK, "transform", "scale.parquet", "data.parquet", "-o", "z.parquet"]
    beside_other("A 1,000-row transform", transform, folder, options)
    imports = [sys.executable, "-c", "import polars, pyarrow.parquet, numpy"]
    side_by_side("A 1,000-row transform; importing Polars, Arrow and NumPy", transform, imports, folder, 9)
    unhooked = [
        sys.executable,
        "-c",
        "import sys, scalebook.cli; scalebook.cli.invoke(sys.argv[1:])",
        *transform[3:],
    ]
    side_by_side("The same; with Pandera free to import pandas", transform, unhooked, folder, 9)


def growth(folder, options):
    for rows, layout, config in (
        (400_000, "main", "robust"),
        (4_000_000, "main", "robust"),
        (4_000_000, "counts", "poisson"),
    ):
        make(folder, layout, rows * options.scale, 50)
        print(f"| A {config} fit, {rows:,} x 50 | {cell(measure(fit(config), folder))} |", flush=True)
    for rows in (1_000_000, 10_000_000):
        make(folder, "main", rows * options.scale, 50)
        print(
            f"| `run` with CV, {rows:,} x 50 | {cell(measure([*SCALEBOOK, 'run', 'cv.toml'], folder))} |",
            flush=True,
        )
    for rows in (250_000, 1_000_000):
        make(folder, "csv", rows * options.scale, 50)
        print(f"| A fit on CSV, {rows:,} x 50 | {cell(measure(fit('scale'), folder))} |", flush=True)


def init(folder, options):
    make(folder, "main", 10_000_000 * options.scale, 50)
    (result,) = in_turn([([*SCALEBOOK, "init", "data.parquet", "--target", "y"], folder)], options.repeats)
    print(f"| `init` on 10,000,000 x 50 | {cell(result)} |", flush=True)


def latency(folder, options):
    entries = int(100_000 * options.scale)
    subprocess.run(script("latency.py", entries), cwd=folder, check=True)
    for title, arguments in (
        (f"`log` at {entries:,} ledger entries", ["log", "--store", "store"]),
        (f"`trace` at {entries:,} ledger entries", ["trace", "first.csv", "--store", "store"]),
        ("`--help`", ["--help"]),
    ):
        beside_other(title, [*SCALEBOOK, *arguments], folder, options, keeps_store=True)
        ((seconds, _),) = in_turn([([*SCALEBOOK, *arguments], folder)], 5, keeps_store=True)
        print(f"| {title} | {seconds:.2f} s |", flush=True)


def status(folder, options):
    entries = int(100_000 * options.scale)
    subprocess.run(script("long_ledger.py", entries), cwd=folder, check=True)
    for flags in ([], ["--json"], ["-o", "status.html"]):
        command = [*SCALEBOOK, "status", *flags, "--store", "store"]
        ((seconds, _),) = in_turn([(command, folder)], 5, keeps_store=True)
        title = f"`{' '.join(['status', *flags])}` at {entries:,} entries and {entries // 10:,} partitions"
        print(f"| {title} | {seconds:.2f} s |", flush=True)


def nights(folder, options):
    """With --against, each figure stands beside that of another checkout."""
    checkouts = [HERE.parent, *([options.against.resolve()] if options.against else [])]
    make(folder / "days", "days", max(200_000 * options.scale, 400), 5)
    make(folder / "main", "main", 4_000_000 * options.scale, 50)
    (folder / "main/in/day=1").mkdir(parents=True)
    os.link(folder / "main/data.parquet", folder / "main/in/day=1/data.parquet")
    for title, table, source, output in (
        ("An idle night at 10,000 partitions", "days", "data", "out{}"),
        ("A transform of 4,000,000 x 50 to a file", "main", "data.parquet", "out{}.parquet"),
        ("The same, as a partition of a folder", "main", "in", "out{}"),
    ):
        measure([*scalebook_in(checkouts[-1]), *fit("scale")[3:]], folder / table)
        commands = [
            (
                [
                    *scalebook_in(checkout),
                    "transform",
                    "scale.parquet",
                    source,
                    "-o",
                    output.format(at),
                    "--store",
                    f"store{at}",
                ],
                folder / table,
            )
            for at, checkout in enumerate(checkouts)
        ]
        outputs = [
            folder / table / name.format(at) for name in (output, "store{}") for at in range(len(commands))
        ]
        if table == "days":  # The first night issues them.
            in_turn(commands, 1)
            outputs = []
        results = in_turn(commands, options.repeats, outputs)
        ratio = [f"{results[0][0] / results[1][0]:.2f} of the other's time"] if options.against else []
        print(f"| {title} | {'; '.join([*map(cell, results), *ratio])} |", flush=True)


@contextmanager
def warehouse(kind, folder):
    """Gives the address of a table by its name, and a call that drops one. `source` has the folder's data."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(script("warehouse.py", "hold", kind), cwd=folder, **pipes) as holder:
        address, settings = json.loads(holder.stdout.readline())
        os.environ.update(settings)

        def drop(name):
            print(name, file=holder.stdin, flush=True)
            holder.stdout.readline()

        yield lambda name: address.replace("NAME", name), drop
    shutil.rmtree(folder / "warehouse")


def table_jobs(folder, address, drop):
    """Seconds and memory for a fit and a transform from the table, and for a transform to one."""
    config = (folder / "scale.toml").read_text().replace("data.parquet", address("source"))
    (folder / "table.toml").write_text(config)
    transform = [*SCALEBOOK, "transform", "scale.parquet"]
    commands = {
        "fit": fit("table"),
        "transform": [*transform, address("source"), "-o", "z.parquet", "--store", "store"],
        "write": [*transform, "data.parquet", "-o", address("scaled"), "--store", "store"],
    }
    results = {job: in_turn([(command, folder)], 1)[0] for job, command in commands.items()}
    drop("scaled")
    return results


def tables(folder, options):
    """Each limit is the library's bare read or write of the same rows, plus our job on Parquet."""

    def bare(verb, address):
        return float(subprocess.check_output(script("warehouse.py", verb, address), cwd=folder))

    make(folder, "main", 1_000_000 * options.scale, 50)
    to_file = [
        *SCALEBOOK,
        "transform",
        "scale.parquet",
        "data.parquet",
        "-o",
        "z.parquet",
        "--store",
        "store",
    ]
    for kind in options.kinds:
        rounds = []
        with warehouse(kind, folder) as (address, drop):
            for _ in range(options.repeats):
                on_parquet = in_turn([(fit("scale"), folder), (to_file, folder)], 1)
                (fitting, _), (transforming, _) = on_parquet
                ours = [seconds for seconds, _ in table_jobs(folder, address, drop).values()]
                read, write = bare("read", address("source")), bare("write", address("bare"))
                drop("bare")
                rounds.append([*ours, read, read, write, fitting, transforming, transforming])
        medians = list(map(statistics.median, zip(*rounds, strict=True)))
        for index, job in enumerate(("fit from it", "transform from it", "transform to it")):
            ours, library, on_parquet = medians[index::3]
            ratio = ours / (library + on_parquet)
            print(
                f"| {kind} | {job} | {ours:.1f} s | {library:.1f} s | {on_parquet:.1f} s | {ratio:.2f} |",
                flush=True,
            )


def table_growth(folder, options):
    for rows in (1_000_000, 10_000_000):
        make(folder, "main", rows * options.scale, 10)
        measure(fit("scale"), folder)
        for kind in options.kinds:
            with warehouse(kind, folder) as (address, drop):
                peaks = [f"{memory:,.0f} MB" for _, memory in table_jobs(folder, address, drop).values()]
            print(f"| {kind} | {rows:,} x 10 | {' | '.join(peaks)} |", flush=True)


def main():
    parts = [*TABLES, "models", "motor", "start", "growth", "latency", "status", "nights", "refit"]
    parts += ["init", "tables", "table_growth"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--portfolios", type=Path, help="a folder of CASdatasets' motor files, as Parquet")
    parser.add_argument("--against", type=Path, help="another checkout, to time beside this one")
    parser.add_argument("--kinds", nargs="+", default=["delta", "iceberg", "postgres", "duckdb"])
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
    print("| Table | Job | scalebook | pandas, scikit-learn | Speed-up | Bare Polars | DuckDB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in (name for name in TABLES if name in options.only):
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options)
    for heading, parts in (
        (
            "| Job; peer | scalebook | Peer | scalebook ÷ the peer | Speed-up |\n|---|--:|--:|--:|--:|",
            (models, motor, start),
        ),
        ("| Measure | Result |\n|---|--:|", (growth, latency, status, nights, refit, init)),
        (
            "| Table | Job | scalebook | Bare library | Our job on Parquet | scalebook ÷ their sum |\n"
            "|---|---|--:|--:|--:|--:|",
            (tables,),
        ),
        (
            "| Table | Rows | Fit from it | Transform from it | Transform to it |\n|---|--:|--:|--:|--:|",
            (table_growth,),
        ),
    ):
        print(f"\n{heading}", flush=True)
        for part in (part for part in parts if part.__name__ in options.only):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), options)
    if COMPARED:
        print(
            "\n| Job | This checkout | The other | This ÷ the other |\n|---|--:|--:|--:|", *COMPARED, sep="\n"
        )


if __name__ == "__main__":
    main()
