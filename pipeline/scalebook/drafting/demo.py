"""A seeded, synthetic motor insurance portfolio, and a config for it."""

import io

import numpy as np
import polars as pl

from scalebook.errors import ConfigError, file_access
from scalebook.files.locations import Location
from scalebook.files.staging import write_file

CONFIG = """\
# Written by `scalebook demo`. The portfolio is synthetic. Edit this file, then: scalebook run motor.toml
name = "motor"

[data]
source = "policies.parquet"

[split]
method = "time"
column = "start"
validation_from = 2025-07-01
production_from = 2026-01-01

[columns]
numeric = ["age", "mileage", "vehicle_value", "claim_free_years", "doors"]
categorical = ["region"]
reference = { region = "north" }
target = "cost"
weight = "exposure"
units = { age = "years", mileage = "km", vehicle_value = "EUR", claim_free_years = "years", cost = "EUR" }

[scaling]
missing = "mean"   # Some policies state no mileage.

[model]
l1_ratio = 1.0     # lasso
penalty = "cv-1se"
"""


def portfolio(rows: int = 20_000) -> pl.DataFrame:
    random = np.random.default_rng(2026)
    age = np.clip(random.normal(46, 14, rows), 18, 90).round()
    mileage = (random.lognormal(9.3, 0.45, rows) / 100).round() * 100
    value = (random.lognormal(9.8, 0.5, rows) / 50).round() * 50
    claim_free = np.minimum(random.poisson(6, rows), age - 18)
    region = random.choice(["north", "south", "city"], rows, p=[0.4, 0.35, 0.25])
    exposure = np.where(random.random(rows) < 0.7, 1, random.uniform(0.25, 1, rows)).round(2)
    # The number of doors has no effect, which gives the lasso something to find.
    expected = 620 - 3.2 * age + 0.012 * mileage + 0.008 * value - 14 * claim_free
    expected += 130 * (region == "city") - 45 * (region == "south")
    return pl.DataFrame(
        {
            "policy_id": [f"P{number:06d}" for number in range(1, rows + 1)],
            "start": np.datetime64("2023-07-01")
            + np.sort(random.integers(0, 1096, rows)).astype("timedelta64[D]"),
            "age": age.astype(np.int64),
            "mileage": pl.Series(np.where(random.random(rows) < 0.02, np.nan, mileage), nan_to_null=True),
            "vehicle_value": value,
            "claim_free_years": claim_free.astype(np.int64),
            "doors": random.choice([2, 3, 4, 5], rows),
            "region": region,
            "exposure": exposure,
            "cost": (np.maximum(expected, 80) * random.gamma(40 * exposure, 1 / (40 * exposure))).round(2),
        }
    )


def write_demo(folder: Location) -> Location:
    """Write the portfolio and its config, and give the config's path."""
    data = io.BytesIO()
    portfolio().write_parquet(data)
    files = {folder / "policies.parquet": data.getvalue(), folder / "motor.toml": CONFIG.encode()}
    with file_access("write", folder):
        for path, content in files.items():
            if path.is_file() and path.read_bytes() != content:
                raise ConfigError(
                    f"{path} exists and is not the demo's own, so it is left alone",
                    "Name another folder. To run an edited config, use `scalebook run`.",
                )
        if not (folder / "motor.toml").is_file() and (folder / "out").is_dir():
            raise ConfigError(
                f"{folder / 'out'} exists, and the demo would write over it", "Name another folder."
            )
    for path, content in files.items():
        write_file(path, content)
    return folder / "motor.toml"
