"""A signed project with a nightly job, in a folder or in a bucket. Its policies are synthetic."""

from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from scalebook.files.locations import files_under, locate
from support import motor_job, policies, require_everything, write, write_key


class Project:
    """It has `store`, the days in `in`, and their prices in `priced`."""

    def __init__(self, root, cli):
        self.root, self._cli = root, cli
        self.store = sb.Store(self / "store")

    def __truediv__(self, name):
        return f"{self.root}/{name}"

    def __call__(self, *arguments, status=0):
        return self._cli(*arguments, "--store", self / "store", status=status)

    def put(self, name, content):
        if isinstance(content, pl.DataFrame):
            content = Path(write(f"scratch{Path(name).suffix}", content)).read_bytes()
        target = locate(self / name)
        write(target, content) if isinstance(target, Path) else target.put(content)

    def read(self, name):
        return locate(self / name).read_bytes()

    def remove(self, name):
        locate(self / name).unlink()

    def files(self, folder=""):
        return {name: file.read_bytes() for name, file in files_under(locate(self / folder)).items()}

    def fit(self, name="policies", factor=1.0, source=None):
        """A model whose costs are so many times the true ones. Gives its id."""
        self.put(f"{name}.parquet", policies().with_columns(pl.col("cost") * factor))
        self.put(f"{name}.toml", Path(motor_job(source or f"./{name}.parquet")).read_bytes())
        return self("fit", self / f"{name}.toml", "--json").json["id"]

    def deliver(self, *days, broken=False):
        for day in days:
            rows = policies(30, day).with_columns(pl.col("mileage") * (1000 if broken else 1))
            self.put(f"in/day=2026-01-{day:02}/a.parquet", rows)

    def night(self, *options, status=0):
        job = ["predict", "motor@production", self / "in", "-o", self / "priced", "--json"]
        return self(*job, *options, status=status).json

    def prices(self, day):
        return pl.read_parquet(self.read(f"priced/day=2026-01-{day:02}/a.parquet"))["prediction"]

    def copied(self, root):
        copy = Project(root, self._cli)
        for name, content in self.files().items():
            copy.put(name, content)
        return copy

    def moved(self, root):
        copy = self.copied(root)
        for name in self.files():
            self.remove(name)
        return copy


@pytest.fixture
def signed(monkeypatch):
    monkeypatch.setenv("SCALEBOOK_SIGNING_KEY", write_key("ours"))
    monkeypatch.setenv("SCALEBOOK_TRUST", "ours.pub")


@pytest.fixture(params=["folder", "s3"])
def project(request, cli, signed, tmp_path):
    if request.param == "folder":
        return Project(str(tmp_path.resolve() / "a"), cli)
    require_everything()
    request.getfixturevalue("s3")
    return Project("s3://lake/a", cli)
