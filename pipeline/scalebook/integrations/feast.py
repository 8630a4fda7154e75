"""Serve an artifact through a Feast on-demand feature view."""

import math
import traceback
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.errors import IntegrityError, extra
from scalebook.files.locations import PathText, locate
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.sources.frames import is_null
from scalebook.store.archive import load

with extra("feast", "scalebook.feast"):
    from feast import Field, OnDemandFeatureView
    from feast.types import Float32, Float64


def scaled_view(path: PathText, sources: Sequence[Any], *, name: str = "scaled", accept: bool = False) -> Any:
    """A view with a field z_<feature> for each feature. Whatever serves it must be able to read `path`.

    A request of ten or more rows that looks broken raises DriftError, unless `accept` is true.
    """
    artifact = load(path)
    address = str(locate(path).resolve())
    artifact_id = artifact.id
    fields = [field for source in sources for field in getattr(source, "features", None) or source.schema]
    float32 = sorted({field.name for field in fields if field.dtype == Float32} & set(artifact.inputs))

    def scaled(inputs: dict[str, Any]) -> dict[str, Any]:
        return serve(address, artifact_id, inputs, accept, float32)

    # A registry rebuilds the function from this text, and tells versions apart by it. So it holds literals.
    text = (
        "def scaled(inputs):\n"
        "    from scalebook.feast import serve\n"
        f"    return serve({address!r}, {artifact_id!r}, inputs, {bool(accept)}, {float32!r})\n"
    )
    return OnDemandFeatureView(
        name=name,
        sources=list(sources),
        schema=[Field(name=f"z_{feature}", dtype=Float64) for feature in artifact.features],
        udf=scaled,
        udf_string=text,
        mode="python",
        tags={"scalebook_artifact": artifact.id},
    )


@lru_cache(maxsize=32)
def _pinned(path: str, artifact_id: str) -> Artifact:
    artifact = load(path)
    if artifact.id != artifact_id:
        raise IntegrityError(
            f"{path} is artifact {artifact.id[:12]}, but the feature view was made for {artifact_id[:12]}",
            "Restore the file, or apply a view of the new artifact.",
        )
    return artifact


def serve(
    path: str,
    artifact_id: str,
    inputs: Mapping[str, Sequence[Any]],
    accept: bool = False,
    float32: Collection[str] = (),
) -> dict[str, list[float | None]]:
    """Feast's registries call this by name, so its name and arguments must not change.

    Feast hands over Python's floats, so `float32` names the inputs that were of that type.
    """
    artifact = _pinned(path, artifact_id)
    if _is_trial():
        return {f"z_{feature}": [math.nan] for feature in artifact.features}
    columns = {name: _cells(inputs[name], name in float32) for name in artifact.inputs if name in inputs}
    if any(len(cells) >= FEWEST_ROWS for cells in columns.values()):
        types = {name: pl.Float32 for name in columns if name in float32}
        scaled = artifact.transform(
            pl.DataFrame(columns, schema_overrides=types, strict=False), accept=accept
        )
        return {f"z_{feature}": scaled[feature].to_list() for feature in artifact.features}
    rows = zip(*columns.values(), strict=True) if columns else [()]
    records = [artifact.transform_record(dict(zip(columns, row, strict=True))) for row in rows]
    return {f"z_{feature}": [record[feature] for record in records] for feature in artifact.features}


def _is_trial() -> bool:
    """Whenever a view is applied, Feast learns its types from a made-up row, which an artifact may refuse.

    Only the caller tells that row from a real one. A method that is replaced on the view would be lost in a
    copy or a registry.
    """
    return any(
        frame.f_code.co_qualname == "OnDemandFeatureView.infer_features"
        for frame, _ in traceback.walk_stack(None)
    )


def _cells(values: Sequence[Any], is_float32: bool) -> list[Any]:
    """Offline values come through pandas, which has NaN for missing even among texts."""
    cells = [None if is_null(value) or value != value else value for value in values]
    return [cell if cell is None else np.float32(cell) for cell in cells] if is_float32 else cells
