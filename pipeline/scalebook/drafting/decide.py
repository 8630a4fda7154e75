"""From data to a draft that has been rehearsed."""

from collections.abc import Sequence

from scalebook.config import Reading, Split
from scalebook.drafting import leaks
from scalebook.drafting.column import Column
from scalebook.drafting.draft import Draft
from scalebook.drafting.exposure import exposure_of, restates
from scalebook.drafting.family import family_of
from scalebook.drafting.names import hints_at
from scalebook.drafting.profile import profile_of
from scalebook.drafting.rehearsal import check_split, rehearse
from scalebook.drafting.roles import Role, roles_of
from scalebook.drafting.splits import splits_for
from scalebook.drafting.weight import weight_by_variance, weight_of
from scalebook.errors import DataError, DriftError
from scalebook.learn.markers import markers_among
from scalebook.parallel.threads import Execution
from scalebook.phrases import listed
from scalebook.sources.source import Part
from scalebook.split.labels import TRAIN

_FEWEST_TRAINING_ROWS = 4


def draft_for(
    parts: Sequence[Part], label: str, target_name: str | None, reading: Reading, execution: Execution
) -> Draft:
    """With the best split under which the rehearsal succeeds."""
    profile = profile_of(parts, target_name, reading, execution)
    target = next((column for column in profile.columns if column.name == target_name), None)
    if target and target.is_number and target.tally.problem:
        raise DataError(f"in {label}, {target.tally.problem}", target.tally.remedy)
    roles = roles_of(profile, target)
    warnings = [
        f"left out of the features: {roles[column.name].reason}"
        for column in profile.columns
        if column.tally.problem and column is not target and roles[column.name].kind == "other"
    ]
    warnings += [f"the draft drops a row: {evidence}" for evidence in profile.dropped_rows]
    if target and not (target.distinct and (target.is_number or len(target.tally.levels or ()) == 2)):
        warnings.append(f"{target.name} is neither a number nor yes or no, so the config only scales.")
        roles[target.name], target = Role("other", "it is the target, and is not a number"), None

    refusals: list[tuple[Split, DataError | DriftError]] = []
    for rule in splits_for(profile, roles, target):
        draft = Draft(profile, rule, dict(roles), target, warnings=list(warnings))
        if not _divides_well(draft):
            continue
        if rule.method == "none" and refusals:
            break  # Holding no rows out would hide the trouble, not mend it.
        try:
            _decide(draft, label)
            check_split(draft, parts, execution)
            rehearse(draft, execution)
        except (DataError, DriftError) as error:
            refusals.append((rule, error))
            continue
        for refused, refusal in refusals:
            by = listed(refused.key) or refused.column or "row"
            draft.cautions.append(f"a split by {by} would be better, but a run refuses it: {refusal.problem}")
        return draft
    raise refusals[0][1]


def _divides_well(draft: Draft) -> bool:
    if draft.rule.method == "none":
        return True
    has_target = draft.target.is_present if draft.target else True
    training, held_out = draft.training.sum(), (draft.validation & has_target).sum()
    is_most = training >= held_out or draft.rule.method == "column"
    return bool(held_out and training >= _FEWEST_TRAINING_ROWS and is_most)


def _decide(draft: Draft, label: str) -> None:
    """Everything about the target is judged on training rows alone."""
    if draft.target and draft.varies(draft.target):
        _decide_model(draft, draft.target)
    for column in draft.features():
        # Such a column would be reported as drift in every run.
        if column.distinct > 1 and not draft.varies(column):
            draft.leave_out(column.name, "it is constant in the rows that the fit learns from")
    if not (draft.exposure or any(map(draft.varies, draft.features()))):
        reasons = [f"{name}: {role.reason or 'it is constant'}" for name, role in draft.roles.items()]
        remedy = "\n".join(reasons[:8]) or "Add one beside the target."
        raise DataError(f"{label} has no column that could be a feature", remedy)
    # Among the training rows alone, a number may stand out that does not among all rows.
    for column in draft.numbers:
        if len(values := column.at(draft.training).observed):
            draft.real_values += markers_among(values, values.min(), values.max(), draft.real_values)
    if draft.required:
        draft.warnings.append(f"the draft leaves out the rows that have no {' or no '.join(draft.required)}")


def _decide_model(draft: Draft, whole_target: Column) -> None:
    training = draft.training
    target = whole_target.at(training)
    features = [column.at(training) for column in draft.features("number")]
    features += [column.at(training).as_levels() for column in draft.features("levels")]
    draft.weight = weight_of(target, features, _zero_without_target(draft, whole_target))
    _leave_out_leaks(draft, target, features)
    kept = {column.name for column in draft.features()}
    features = [column for column in features if column.name in kept]
    draft.weight = draft.weight or weight_by_variance(target, features)
    draft.exposure = None if draft.weight else exposure_of(target, features)
    if draft.exposure:
        exposure = draft.exposure.column
        for column in features:
            if column is not exposure and restates(column, exposure):
                draft.leave_out(column.name, f"it restates the exposure, {exposure.name}")
    draft.family, draft.family_reason = family_of(target, draft.exposure, draft.weight)
    del draft.sides  # An exposure or a weight may leave rows out.


def _zero_without_target(draft: Draft, target: Column) -> set[str]:
    rows = (draft.sides == TRAIN) & ~target.is_present
    numbers = draft.features("number") if rows.sum() >= 8 else []
    return {column.name for column in numbers if not column.values[rows].any()}


def _leave_out_leaks(draft: Draft, target: Column, columns: Sequence[Column]) -> None:
    reasons = {column.name: reason for column in columns if (reason := leaks.leak_alone(column, target))}
    numbers = [column for column in columns if column.is_number and column.name not in reasons]
    while target.is_number and (formula := leaks.formula_for(target, numbers)):
        # A count is its rate times its exposure, and only the rate is made from it.
        culprits = [name for name in formula.leaks if not hints_at(name, "exposure")] or formula.leaks
        reasons |= dict.fromkeys(culprits, f"the target is {formula}")
        draft.siblings.update(formula.subtracted)
        numbers = [column for column in numbers if column.name not in reasons]
    features = draft.features()
    leaking = {column.name: reasons[column.name] for column in features if column.name in reasons}
    if any(draft.varies(column) for column in features if column.name not in leaking):
        draft.leave_out_leaks(leaking)
    elif leaking:
        draft.cautions.append(f"{listed(leaking)} may give the target away, but there is no other feature")
