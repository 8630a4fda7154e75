"""Bring in what was learned elsewhere: a table of constants, or a fitted scaler of scikit-learn."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Unpack

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.imported import imported
from scalebook.artifact.manifest import SourceFile
from scalebook.artifact.scalers import constants_of
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, locate
from scalebook.options import Flag, ImportOptions, argument, verb
from scalebook.results import ArtifactResult
from scalebook.running.job import Job
from scalebook.running.lineage import Flow
from scalebook.running.named_numbers import named_numbers
from scalebook.running.new_artifact import ArtifactCopy, check_destination, publish_artifact
from scalebook.sources.opening import data_sets_among, files_among, stem_of
from scalebook.store.events import Made


@verb
def import_constants(
    constants: Annotated[
        PathText, argument("CONSTANTS", "A table with the columns feature, center and scale.")
    ],
    *,
    output: ArtifactCopy = None,
    name: Annotated[str | None, Flag("Its name in the store. Default: the file's.")] = None,
    missing: Annotated[str, Flag("The policy for missing values.", "error|mean|keep")] = "error",
    **options: Unpack[ImportOptions],
) -> ArtifactResult:
    """The command `import`: make an artifact from a table with the columns feature, center and scale."""
    with Job.of("import", options) as job:
        target = locate(output) if output else None
        path = os.fspath(constants)
        check_destination(job, target, files_among([path]))
        job.begin(Flow(data_sets_among([path]), {target: {}} if target else {}))
        features, (center, scale) = named_numbers(job, path, "feature", ["center", "scale"], job.reading())
        source = SourceFile(role="constants", location=path, sha256=job.inputs[0].sha256)
        name = name or stem_of(path).replace("@", "-")
        artifact = imported(name, features, center, scale, source, missing=missing)
        return publish_artifact(job, artifact, target, Made())


def from_scaler(
    scaler: Any, features: Sequence[str] | None = None, *, name: str = "imported", missing: str = "error"
) -> Artifact:
    """An artifact with the constants of a fitted StandardScaler, MinMaxScaler or RobustScaler.

    Name the features if the scaler has no names.
    """
    constants = constants_of(scaler)
    own = getattr(scaler, "feature_names_in_", None)
    names = list(
        map(str, own if features is None and own is not None else features if features is not None else ())
    )
    if len(names) != scaler.n_features_in_ or (own is not None and names != list(own)):
        raise ConfigError(
            f"the scaler has {scaler.n_features_in_} features, and the names given do not match them",
            "Pass features=[...], in the order of the array that it was fitted on.",
        )
    source = SourceFile(role="constants", location=f"a scikit-learn {constants.kind}")
    scaling = constants.scaling | {"missing": missing}
    return imported(name, names, constants.center, constants.scale, source, constants.ranges, **scaling)
