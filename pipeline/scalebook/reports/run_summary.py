"""The parts of a run.json that a report shows. Anyone can edit that file, so they are checked first."""

from pydantic import BaseModel, ConfigDict


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Scores(_Part):
    rmse: float | None
    mae: float | None
    r2: float | None


class _Totals(_Part):
    rows: int
    exposure: float
    observed: float
    fitted: float


class _Decile(_Totals):
    decile: int


class _Level(_Totals):
    factor: str
    level: str


class _Group(_Totals):
    column: str
    level: str


class _Metrics(_Scores):
    deviance: float | None = None
    null_deviance: float | None = None
    observed: float | None = None
    fitted: float | None = None
    gini: float | None = None
    auc: float | None = None
    normalized_gini: float | None = None
    withheld_levels: int = 0
    by_decile: list[_Decile] = []
    by_level: list[_Level] = []
    by_column: list[_Group] = []
    rows: int
    missing_target: int
    weighted: bool
    baseline: _Scores


class _ColumnDrift(_Part):
    column: str
    kind: str
    severe: list[str]
    mean_shift: float | None
    spread_ratio: float | None
    out_of_range: float | None
    missing_change: float | None
    unseen: float | None
    psi: float | None
    prediction_shift: float | None


class _Drift(_Part):
    rows: int
    severe: bool
    columns: list[_ColumnDrift]


class RunSummary(_Part):
    metrics: dict[str, _Metrics]
    drift: dict[str, _Drift]
    shared_keys: int | None = None
