"""The second half of `run`: write the training, validation and production rows, and judge the last two."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from scalebook.apply.driver import TRAIN, Recipe, Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import Transform
from scalebook.apply.outcome import Outcome
from scalebook.apply.verdict import full_report
from scalebook.artifact.artifact import Artifact
from scalebook.config import SIDES
from scalebook.files.locations import Location
from scalebook.learn.sources import Sources
from scalebook.monitor.drift import DriftReport
from scalebook.running.delivery import Delivery
from scalebook.running.job import Job
from scalebook.running.request import intent_of, policy_of
from scalebook.scoring.scores import Scorer
from scalebook.sinks.file import FileSink
from scalebook.sources.batch import Batch
from scalebook.sources.source import Source
from scalebook.split.labels import Splitter


class SplitRows:
    """A route is named for the rows that take it: train, validation or production."""

    def __init__(self, job: Job, artifact: Artifact, sources: Sources, sink: FileSink) -> None:
        self._job, self._artifact, self._sources, self._sink = job, artifact, sources, sink
        self._policy = policy_of(job, artifact.config.drift)
        self._scorer = job.resources.enter_context(Scorer(artifact.design))
        rows = artifact.manifest.rows
        self.routes: list[str] = [route for route in SIDES if getattr(rows, route)]
        self._apart = {str(route): inputs for route, inputs in sources.apart.items() if route in self.routes}
        counted = {str(route): count for route, count in sources.counts.items()}
        self._from_split = [route for route in self.routes if getattr(rows, route) > counted.get(route, 0)]
        self.deliveries: list[Delivery] = []

    def _operation(self, route: str, assume_raw: bool = True) -> Transform:
        """The source defines what raw is, so its own rows cannot be scaled ones in disguise."""
        score = bool(self._artifact.design.equation) and route != "production"
        return Transform(
            self._artifact.preparation, assume_raw, route != TRAIN, score, ranks=route == "validation"
        )

    def write(self, sources_of: Mapping[str, Source], folder: Location) -> None:
        main, config = self._sources.main.inputs, self._artifact.config
        for route in self.routes:
            inputs = (main if route in self._from_split else []) + (
                self._apart[route].inputs if route in self._apart else []
            )
            encoder = Encoder.for_output("parquet", self._operation(route), inputs)
            self._sink.open_writer(route, folder / f"{route}.parquet", encoder)
        every_input = [*main, *(opened for inputs in self._apart.values() for opened in inputs.inputs)]
        self._sink.open_rejects(every_input, self._operation(TRAIN))
        self._sink.writers = Writers(self._sink.opened, self._scorer)

        divide = partial(_divide, self._sources.splitter, self._from_split)
        routes = {route: self._operation(route) for route in self._from_split}
        is_drawn = config.split.method in ("key", "random")
        self._deliver(
            sources_of["source"],
            Recipe(routes, config.data, self._policy, divide, is_drawn, main[0].contract),
        )
        for route, apart in self._apart.items():
            operation = self._operation(route, self._job.assumes_raw)
            needed = operation.contract
            contract = replace(
                apart.inputs[0].contract, required=needed.required, order=needed.order, raw=needed.raw
            )
            self._deliver(
                sources_of[route], Recipe({route: operation}, config.data, self._policy, contract=contract)
            )

    def _deliver(self, source: Source, recipe: Recipe) -> None:
        intent = intent_of(self._job, self._artifact, recipe.reading)
        self.deliveries.append(Delivery(self._job, source, self._sink, recipe, intent))
        self.deliveries[-1].settle_all()

    def counts(self, route: str) -> Outcome:
        return reduce(Outcome.merge, (delivery.counts(route) for delivery in self.deliveries))

    def drifts(self) -> dict[str, DriftReport]:
        reports = {}
        for route in self.routes:
            tallies = [delivery.tallies[route] for delivery in self.deliveries if route in delivery.tallies]
            outcome = reduce(Outcome.merge, (tally.outcome for tally in tallies))
            if outcome.measures:
                verdicts = [
                    verdict for delivery in self.deliveries for verdict in delivery.verdicts_of(route)
                ]
                reports[route] = full_report(tallies[0].operation, outcome, self._policy, verdicts)
        return reports

    def metrics(self) -> dict[str, Any]:
        """The fit has scored the training rows, or else their deviance is their squared error."""
        errors_of = {route: self.counts(route).errors for route in self.routes}
        metrics: dict[str, Any] = {route: errors.metrics() for route, errors in errors_of.items() if errors}
        if TRAIN in metrics:
            model, training = self._artifact.model, metrics[TRAIN]
            squared = {"deviance": training["rmse"] ** 2}
            if not model.offset:  # Beside an offset, the best constant is not the target's mean.
                squared["null_deviance"] = training["baseline"]["rmse"] ** 2
            training |= {
                key: value for key, value in (model.scores or squared).items() if not key.startswith("by_")
            }
        if self._scorer.has_rows:
            metrics["validation"] |= self._scorer.scores()
        return metrics


def _divide(splitter: Splitter, routes: list[str], batch: Batch) -> dict[str, Batch]:
    labels = splitter.label(batch).side
    batch.raise_faults()
    picks = {route: np.flatnonzero(labels == SIDES.index(route)) for route in routes}
    return {route: batch.pick(rows) for route, rows in picks.items() if len(rows)}
