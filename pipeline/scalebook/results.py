"""The keys of what each verb gives, and its command prints with --json. Some are not always there."""

from typing import Any, TypedDict

Json = dict[str, Any]


class JobResult(TypedDict, total=False):
    head: str | None  # of the ledger, if there is a store
    warnings: list[str]
    artifact: str  # its id


class ArtifactResult(JobResult, total=False):
    """The manifest's fields are described in docs/artifact.md."""

    id: str
    name: str
    checksum: str
    format_version: int
    origin: str
    settings: Json
    config: Json
    design: Json
    steps: dict[str, list[str]]
    rows: dict[str, int]
    training: Json
    categories: list[Json]
    dropped: list[Json]
    sources: list[Json]
    model: Json
    parent: str | None
    tariff: Json | None
    libraries: dict[str, str]
    constants: list[Json]
    coefficients: list[Json]
    store: str | None
    output: str | None
    shared_keys: int | None
    partitions: dict[str, int]  # of a fit's source: `read` and `reused`


class RunResult(ArtifactResult, total=False):
    metrics: dict[str, Json]
    missing: dict[str, dict[str, int]]
    unseen: dict[str, dict[str, int]]
    drift: dict[str, Json]
    files: dict[str, Json]
    plan: list[Json]


class ApplyResult(JobResult, total=False):
    where: Json
    rows: dict[str, int]
    missing: dict[str, int]
    unseen: dict[str, int]
    drift: Json
    drifted: dict[str, str]
    outputs: list[Json]
    accepted: list[Json]
    partitions: dict[str, int]
    removed: list[Json]
    held: list[Json]
    plan: list[Json]


class DriftResult(JobResult, total=False):
    rows: int
    severe: bool
    broken: list[str]
    row_counts: list[str]
    columns: list[Json]
    reasons: str
    effect_unit: str | None


class EvaluateResult(JobResult, total=False):
    """docs/models.md describes the scores."""

    family: str
    rows: int
    missing_target: int
    weighted: bool
    rmse: float
    mae: float
    r2: float | None
    baseline: Json
    deviance: float
    null_deviance: float
    exposure: float
    observed: float
    fitted: float
    total_error: float
    negative_predictions: int
    gini: float | None
    auc: float | None
    normalized_gini: float | None
    deviance_in_original_units: float | None  # only of attached coefficients that no rows have checked
    highest_rate: float
    by_decile: list[Json]
    by_level: list[Json]
    by_column: list[Json]
    against: Json
    withheld_levels: int
    trained_on: list[str]  # the files or partitions that are of the artifact's training source


class ExploreResult(JobResult, total=False):
    output: str
    rows: int  # the training rows that count
    target: Json | None
    columns: list[Json]


class InitResult(JobResult, total=False):
    config: str


class ExportResult(JobResult, total=False):
    sql: str
    output: str


class ReportResult(JobResult, total=False):
    output: str | None
    tables: list[str]


class PromoteResult(JobResult, total=False):
    alias: str
    previous: str | None
    changes: Json | None
    effective: str | None
    in_force: str | None  # now, which a dated promotion need not be
    check: Json | None


class RollbackResult(JobResult, total=False):
    alias: str
    previous: str  # the artifact that was withdrawn
    issued: list[Json]  # each output that has its rows, with the partitions


class StatusResult(JobResult, total=False):
    """docs/operating.md describes the keys."""

    store: str
    time: str
    aliases: dict[str, str | None]
    scheduled: list[Json]
    promotions: list[Json]
    outputs: list[Json]
    omitted_files: int
    open_holds: int


class DismissResult(JobResult, total=False):
    output: str
    partition: str
    status: int
    reason: str


class LogResult(JobResult, total=False):
    entries: list[Json]
    more: bool


class TraceResult(ArtifactResult, total=False):
    file: dict[str, str]
    job: Json
    superseded: Json | None
    earlier_jobs: list[Json]
    made: Json | None
    promotions: list[Json]
    split: Json
    models: list[Json]  # of a tariff


class DiffResult(JobResult, total=False):
    a: str
    b: str
    features: list[Json]
    relativities: list[Json]
    settings: list[Json]
    predictions: Json


class VerifyResult(JobResult, total=False):
    store: str
    entries: int
    artifacts: int
    head_found_at: int | None
    signers: dict[str, int] | None
    backwards: list[Json]
    unrecorded: list[str]
    outputs: int
    outputs_read: list[str]
    recomputed: list[Json]
