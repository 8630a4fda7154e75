"""Serve an artifact through a Feast on-demand feature view."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.errors import IntegrityError, extra
from scalebook.files.locations import PathText, locate
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.sources.frames import is_null
from scalebook.store.archive import load

with extra("feast", "scalebook.feast"):
    from feast import Field, OnDemandFeatureView
    from feast.types import Float64

__all__ = ["scaled_view"]


def scaled_view(path: PathText, sources: Sequence[Any], *, name: str = "scaled", accept: bool = False) -> Any:
    """A view with a field z_<feature> for each feature. Whatever serves it must be able to read `path`.

    A request of ten or more rows that looks broken raises DriftError, unless `accept` is true.
    """
    artifact = load(path)
    address = str(locate(path).resolve())
    artifact_id = artifact.id

    def scaled(inputs: dict[str, Any]) -> dict[str, Any]:
        return serve(address, artifact_id, inputs, accept)

    # A registry rebuilds the function from this text, and tells versions apart by it. So it holds literals.
    text = (
        "def scaled(inputs):\n"
        "    from scalebook.feast import serve\n"
        f"    return serve({address!r}, {artifact_id!r}, inputs, accept={bool(accept)})\n"
    )
    view = OnDemandFeatureView(
        name=name,
        sources=list(sources),
        schema=[Field(name=f"z_{feature}", dtype=Float64) for feature in artifact.features],
        udf=scaled,
        udf_string=text,
        mode="python",
        tags={"scalebook_artifact": artifact.id},
    )
    # Feast would try the view on the level "hello world", which the artifact rightly refuses.
    view.infer_features = lambda: None
    return view


@lru_cache(maxsize=32)
def _pinned(path: str, artifact_id: str) -> Artifact:
    if (artifact := load(path)).id != artifact_id:
        raise IntegrityError(
            f"{path} is artifact {artifact.id[:12]}, but the feature view was made for {artifact_id[:12]}",
            "Restore the file, or apply a view of the new artifact.",
        )
    return artifact


def serve(
    path: str, artifact_id: str, inputs: Mapping[str, Sequence[Any]], accept: bool = False
) -> dict[str, list[float | None]]:
    """Feast's registries call this by name, so its name and arguments must not change."""
    artifact = _pinned(path, artifact_id)
    names = [name for name in artifact.inputs if name in inputs]
    if names and len(inputs[names[0]]) >= FEWEST_ROWS:
        frame = pl.DataFrame([_column(name, inputs[name]) for name in names])
        scaled = artifact.transform(frame, accept=accept)
        return {f"z_{feature}": scaled[feature].to_list() for feature in artifact.features}
    rows = zip(*(inputs[name] for name in names), strict=True) if names else [()]
    records = [artifact.transform_record(dict(zip(names, row, strict=True))) for row in rows]
    return {f"z_{feature}": [record[feature] for record in records] for feature in artifact.features}


def _column(name: str, values: Sequence[Any]) -> pl.Series:
    """Offline values come through pandas, which has NaN for missing even among texts."""
    return pl.Series(
        name, [None if is_null(value) or value != value else value for value in values], strict=False
    )
