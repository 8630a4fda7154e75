"""The calls that give the same fit in other tools, on the scaled training rows."""

import math

from scalebook.artifact.artifact import Artifact


def equivalents(artifact: Artifact) -> list[tuple[str, str]]:
    """Each tool with its code. No tool has the penalties of shapes, of "auto" or of fixed relativities."""
    model, training, config = artifact.model, artifact.manifest.training, artifact.config
    if model.penalty is None or model.l1_ratio is None or training is None or not artifact.features:
        return []
    if config.has_shapes or any(steps.fixed for steps in config.features.values()):
        return []
    penalty, ratio = model.penalty, model.l1_ratio
    if model.family != "gaussian" or model.offset or config.unpenalised:
        return [("glum", _glum(artifact))]
    if not penalty:
        return [("scikit-learn", "LinearRegression()"), ("R", "lm()")]
    scikit = f"ElasticNet(alpha={penalty!r}, l1_ratio={ratio!r}, tol=1e-12, max_iter=1_000_000)"
    if not ratio:
        scikit = f"Ridge(alpha={penalty * training.weight!r})"
    # glmnet divides the response by its deviation, which rescales the L2 term alone.
    l1 = penalty * ratio
    l2 = penalty * (1 - ratio) * (training.target_deviation or 0) / artifact.design.response_constants[1]
    alpha = l1 / (l1 + l2) if l1 + l2 else math.nan
    glmnet = f"glmnet(z, w, alpha = {alpha!r}, lambda = {l1 + l2!r}, standardize = FALSE, thresh = 1e-20)"
    return [("scikit-learn", scikit), ("glmnet", glmnet)]


def _glum(artifact: Artifact) -> str:
    """A program that reads the file that `run` writes, whose last columns are the features and target."""
    model, config, count = artifact.model, artifact.config, len(artifact.features)
    roles = (config.columns.target, config.columns.weight, model.exposure, model.offset)
    target, weight, exposure, offset = (None if name is None else f"rows[{name!r}]" for name in roles)
    family = repr(model.family.replace("gaussian", "normal"))
    if model.power:
        family = f"glum.TweedieDistribution({model.power!r})"
    settings = f"family={family}, link={model.link!r}, alpha={model.penalty!r}, l1_ratio={model.l1_ratio!r}"
    lines = ["import glum, numpy, pandas", "rows = pandas.read_parquet('train.parquet')"]
    lines += [f"z = rows.iloc[:, -{count + 1}:-1]"]
    lines += [
        f"rows[{name!r}] = ...  # from the raw rows: {' '.join(config.derived[name].split())}"
        for name in roles[1:]
        if name in config.derived
    ]
    conditions = [f"{target}.notna()", *(f"({column} > 0)" for column in (weight, exposure) if column)]
    lines += [f"rows = rows[{' & '.join(conditions)}]"]
    if free := _unpenalised_features(artifact):
        lines += [f"factors = numpy.where(numpy.isin(range({count}), {free}), 0.0, 1.0)"]
        settings += ", P1=factors, P2=factors"

    if exposure and model.weighs_by_exposure:
        target, weight = f"{target} / {exposure}", f"{weight} * {exposure}" if weight else exposure
    elif exposure:
        offset = f"numpy.log({exposure})"
    keywords = {"sample_weight": weight, "offset": offset}
    data = ["z.loc[rows.index]", str(target), *(f"{key}={value}" for key, value in keywords.items() if value)]
    lines += [f"model = glum.GeneralizedLinearRegressor({settings}, gradient_tol=1e-10)"]
    return "\n".join([*lines, f"model.fit({', '.join(data)})"])


def _unpenalised_features(artifact: Artifact) -> list[int]:
    """An interaction is unpenalised if all of its columns are."""
    config = artifact.config
    free = set(config.unpenalised)
    free |= {":".join(names) for names in config.columns.interactions if free.issuperset(names)}
    return [index for index, feature in enumerate(artifact.design.features) if feature.column in free]
