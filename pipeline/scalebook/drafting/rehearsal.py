"""Run a draft on the sample with the code of a real run, and change what goes wrong."""

import tomllib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from scalebook.apply.driver import Destination, Recipe, apply_and_judge
from scalebook.apply.operations import Transform
from scalebook.apply.verdict import Policy
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.attaching import has_wrong_total
from scalebook.config import Config
from scalebook.drafting.draft import Draft
from scalebook.drafting.leaks import BY_ANY_FORMULA
from scalebook.drafting.text import config_text
from scalebook.errors import DataError
from scalebook.learn.formulas import condition_of
from scalebook.learn.sources import Sources
from scalebook.learn.training import refuse_leaks, train
from scalebook.monitor.gate import Finding, broken
from scalebook.numerics.arrays import Mask
from scalebook.parallel.threads import Execution
from scalebook.phrases import figure, listed
from scalebook.sources.columnar import FrameTable
from scalebook.sources.source import Part, Partition
from scalebook.sources.tasks import batches, task_rows
from scalebook.split.keys import key_text

_MOST_CHANGES = 8
_TOTAL_TOLERANCE = 1.1
_ROWS_PER_FEATURE = 4  # With fewer, a fit can be nearly perfect by chance.


def check_split(draft: Draft, parts: Sequence[Part], execution: Execution) -> None:
    """Raise what a fit would raise about the files themselves, which a sample cannot show."""
    config = Config(**_settings(draft, "the source"))
    condition = condition_of(config)
    sources = Sources.open(config, {"source": [replace(part, where=condition) for part in parts]})
    refuse_leaks(config, sources, None, execution)
    for name in config.split.key:
        if not all(opened.schema[name].is_integer() for opened in sources.main.inputs):
            for task in sources.main.tasks([name], task_rows(1)):
                for batch in batches(task):
                    key_text(batch, name)
                    batch.raise_faults()


def rehearse(draft: Draft, execution: Execution) -> None:
    """Raises the run's own error if no change to the draft mends it."""
    for _ in range(_MOST_CHANGES):
        settings = _settings(draft, None)
        # The sample has been read, chosen and split already.
        settings["data"] = {
            key: value for key, value in settings["data"].items() if key in ("similar_levels", "real_values")
        }
        config = Config(**settings | {"split": {"method": "none"}})
        training = _frame(draft, draft.training)
        artifact = train(
            config, Sources.open(config, {}, training, assume_raw=True), execution, dict
        ).artifact
        try:
            findings = _findings(draft, artifact, execution)
        except DataError as error:
            # Under a log link, a validation row far from the training rows can get a rate that is refused.
            if draft.family in ("gaussian", "binomial") or draft.exposure:
                raise
            draft.cautions.append(f"a {draft.family} model would suit the target, but {error.problem}")
            draft.family, draft.allows_log_link = "gaussian", False
            continue
        if findings:
            _leave_out_broken(draft, findings)
        elif not (artifact.manifest.model and _mend_model(draft, artifact, training)):
            return


def _settings(draft: Draft, source: str | None) -> dict[str, Any]:
    return tomllib.loads(config_text(draft, "rehearsal", source))


def _frame(draft: Draft, rows: Mask) -> pl.DataFrame:
    others = [choice.column for choice in (draft.exposure, draft.weight) if choice]
    names = [column.name for column in (*draft.features(), *filter(None, [draft.target]), *others)]
    return pl.DataFrame({name: draft.columns[name].at(rows).cells for name in names})


def _findings(draft: Draft, artifact: Artifact, execution: Execution) -> list[Finding]:
    """Apply it to the validation rows. As in a run, rows that were drawn by chance do not meet the gate."""
    if not draft.validation.any():
        return []
    is_scored = bool(artifact.design.equation)
    operation = Transform(artifact.preparation, assume_raw=True, measure=True, score=is_scored)
    recipe = Recipe(
        {"": operation}, operation.reading, Policy(), is_drawn=draft.rule.method in ("key", "random")
    )
    rows = Partition.of_table(FrameTable(_frame(draft, draft.validation), "a sample of the validation rows"))
    ((_, result),) = apply_and_judge([rows], recipe, Destination(), execution)
    return [finding for verdict in result.verdicts for finding in verdict.findings]


def _leave_out_broken(draft: Draft, findings: Sequence[Finding]) -> None:
    names, features = {finding.column for finding in findings}, {column.name for column in draft.features()}
    if not names < features:
        raise broken("the validation period", findings)
    for finding in findings:
        draft.leave_out(
            finding.column, f"in the validation rows it {finding.problem}, which would stop a run"
        )
    draft.warnings.append(
        f"left out of the features, since the validation rows would stop a run: {listed(findings)}"
    )


def _mend_model(draft: Draft, artifact: Artifact, training: pl.DataFrame) -> bool:
    """Has it changed the draft?"""
    assert draft.target is not None
    if artifact.model.negative_predictions and draft.allows_log_link and draft.target.tally.lowest >= 0:
        draft.family = "gamma" if draft.target.tally.lowest > 0 else "tweedie"
        draft.family_reason = "is never below 0, and in a rehearsal squared error predicted that it was"
        return True
    scores = artifact.evaluate(training, assume_raw=True, accept=True)
    if draft.family in ("gamma", "tweedie") and has_wrong_total(scores, _TOTAL_TOLERANCE):
        # The nearer the power is to 1, the closer the totals. At 1 they are equal.
        ratio = figure(scores["fitted"] / scores["observed"], 3)
        draft.family_reason = (
            f"is an amount. In a rehearsal, a {draft.family} model's total was {ratio} times the true one"
        )
        draft.family = "tweedie" if draft.family == "gamma" else "poisson"
        return True
    left = scores["deviance"] / max(scores["null_deviance"], 1e-300)
    return _mend_near_perfect_fit(draft, artifact, training, left)


def _mend_near_perfect_fit(draft: Draft, artifact: Artifact, training: pl.DataFrame, left: float) -> bool:
    """`left` is the share of the deviance that the fit leaves. Only a very small one proves a leak."""
    features, is_binomial = draft.features(), draft.family == "binomial"
    suspect, proof = (0.1, 0.01) if is_binomial else (0.01, BY_ANY_FORMULA)
    if left >= suspect or len(features) < 2 or training.height < _ROWS_PER_FEATURE * len(features):
        return False
    parts = artifact.explain(training, assume_raw=True, accept=True)
    spreads = {
        column.name: parts[column.name].to_numpy().std() for column in features if column.name in parts
    }
    strongest = [name for name in spreads if spreads[name] > 0.2 * max(spreads.values())]
    finding = f"a rehearsal explained {1 - left:.2%} of the target, mostly by {listed(strongest)}"
    if draft.siblings.intersection(strongest):
        culprits = [name for name in spreads if name in draft.siblings]
        finding = f"it is part of the same total, and {finding}"
    else:
        culprits = strongest if left < proof else []
    if 0 < len(culprits) < len(spreads):
        draft.leave_out_leaks(dict.fromkeys(culprits, finding))
        return True
    draft.cautions.append(f"{finding}. Remove any that is known only afterwards")
    return False
