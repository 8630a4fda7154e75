"""Time a cross-validated lasso on a window of days that has moved on by one: run.py --only refit."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

DAYS, ROWS, WIDTH = 120, 80_000, 50


def write_days(folder, rows):
    """One more than the window holds. The last waits beside it."""
    from tables import pieces

    for day, frame in enumerate(pieces((DAYS + 1) * rows, WIDTH, rows, "main")):
        place = folder / ("data" if day < DAYS else "next") / f"day={day:03d}" / "a.parquet"
        frame.write_parquet(place, compression="snappy", mkdir=True)
    (folder / "cv.toml").write_text(f"""data.source = "data"
split = {{ method = "key", key = "id" }}
columns = {{ target = "y", numeric = {json.dumps([f"x{index}" for index in range(WIDTH)])} }}
model.l1_ratio = 1.0
""")


def timed_fit(folder, store):
    """Seconds, and the fit's result."""
    command = [sys.executable, "-m", "scalebook", "fit", "cv.toml", "--store", store, "--json"]
    began = time.perf_counter()
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout
    return time.perf_counter() - began, json.loads(printed)


def refit(folder, options):
    subprocess.run([sys.executable, __file__, folder, str(options.scale)], check=True)
    timed_fit(folder, "yesterday")
    shutil.rmtree(folder / "data/day=000")
    shutil.move(folder / f"next/day={DAYS}", folder / "data")
    warm_seconds, cold_seconds = [], []
    for repeat in range(options.repeats):
        shutil.copytree(folder / "yesterday", folder / f"warm{repeat}")
        seconds, warm = timed_fit(folder, f"warm{repeat}")
        warm_seconds.append(seconds)
        seconds, cold = timed_fit(folder, f"cold{repeat}")
        cold_seconds.append(seconds)
        if warm["id"] != cold["id"] or warm["partitions"] != {"read": 1, "reused": DAYS - 1}:
            raise SystemExit(
                f"the refit gave {warm['id']} and {warm['partitions']}, the cold fit {cold['id']}"
            )
    again, anew = (sorted(times)[len(times) // 2] for times in (warm_seconds, cold_seconds))
    title = f"A lasso with CV on {DAYS} days of {int(ROWS * options.scale):,} x {WIDTH}, moved on by one day"
    print(f"| {title} | {again:.1f} s; {anew:.1f} s cold; {anew / again:.1f}x |", flush=True)


if __name__ == "__main__":
    write_days(Path(sys.argv[1]), int(ROWS * float(sys.argv[2])))
