"""Tell an OpenLineage collector when a job starts and ends. Nothing here can fail the job."""

import json
import logging
import os
import queue
import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from scalebook.errors import ConfigError, extra
from scalebook.files.locations import Location, locate, split_glob

DataSet = Location | str  # Text is a table's full address.
_SECONDS_TO_WAIT = 5
_THREAD = "scalebook-lineage"


@dataclass(frozen=True)
class Flow:
    """What a job reads and writes.

    Each output has its new columns, with the inputs that each is made from.
    """

    inputs: Sequence[DataSet] = ()
    outputs: Mapping[DataSet, Mapping[str, Sequence[str]]] = field(default_factory=dict)


def is_configured() -> bool:
    """Without any of its settings, the client would print the events."""
    if os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
        return False
    names = ("OPENLINEAGE_URL", "OPENLINEAGE_CONFIG", "OPENLINEAGE__TRANSPORT")
    files = ("openlineage.yml", os.path.expanduser("~/.openlineage/openlineage.yml"))
    return any(name.startswith(names) and value for name, value in os.environ.items()) or any(
        map(os.path.isfile, files)
    )


def _without_values(record: logging.LogRecord) -> bool:
    """The client logs a setting that it cannot parse: its name or file, and then its text with any key."""
    if record.threadName == _THREAD and isinstance(record.args, tuple):
        record.args = (*record.args[:1], *("(hidden)" for _ in record.args[1:]))
        record.exc_info = None
    return True


class Lineage:
    """One run's events. A thread sends them, so that a dead collector holds the job up only briefly."""

    def __init__(self, job_name: str) -> None:
        self._name, self._run_id = job_name, str(uuid.uuid4())
        self._events: queue.SimpleQueue[tuple[str, str, Flow, dict[str, Any]]] = queue.SimpleQueue()
        self._failure: str | None = f"the collector did not answer in {_SECONDS_TO_WAIT} seconds"
        self._sender = threading.Thread(target=self._send, name=_THREAD, daemon=True)
        self._has_loaded = threading.Event()
        self._sender.start()

    def emit(self, state: str, flow: Flow, facts: dict[str, Any]) -> None:
        self._events.put((state, datetime.now(UTC).isoformat(), flow, facts))

    def failure(self) -> str | None:
        """Wait for the last event. Gives the reason if one was not sent."""
        self._has_loaded.wait()
        self._sender.join(_SECONDS_TO_WAIT)
        return self._failure

    def _send(self) -> None:
        try:
            with extra("openlineage", "sending them"):
                from openlineage.client import OpenLineageClient
            self._has_loaded.set()
            logging.getLogger(OpenLineageClient.__module__).addFilter(_without_values)
            client, state = OpenLineageClient(), "START"
            while state == "START":
                state, moment, flow, facts = self._events.get()
                client.emit(self._event(state, moment, flow, facts))
            client.close(_SECONDS_TO_WAIT)
            self._failure = None
        except ConfigError as error:
            self._failure = f"{error.problem}. {error.remedy}"
        except Exception as error:
            # Its message may quote an address with a token.
            status = getattr(getattr(error, "response", None), "status_code", None)
            self._failure = f"the collector answered {status}" if status else type(error).__name__
        finally:
            self._has_loaded.set()

    def _event(self, state: str, moment: str, flow: Flow, facts: dict[str, Any]) -> Any:
        from openlineage.client import event_v2 as events
        from openlineage.client.facet_v2 import RunFacet, error_message_run

        producer = f"urn:scalebook:{version('scalebook')}"
        own = {key: value for key, value in facts.items() if key != "error"}
        run_facet = RunFacet(producer=producer).with_additional_properties(**own)
        facets: dict[str, Any] = {"scalebook_run": run_facet}
        if facts.get("error"):
            facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(
                facts["error"], "python", producer=producer
            )
        facets |= _parent_facet(producer)
        return events.RunEvent(
            eventType=events.RunState(state),
            eventTime=moment,
            producer=producer,
            run=events.Run(self._run_id, facets),
            job=events.Job(os.environ.get("OPENLINEAGE_NAMESPACE", "scalebook"), self._name),
            inputs=[events.InputDataset(*_data_set(place)) for place in flow.inputs],
            outputs=[
                events.OutputDataset(
                    *_data_set(place), facets=_column_lineage(columns, flow.inputs, producer)
                )
                for place, columns in flow.outputs.items()
            ],
        )


def _parent_facet(producer: str) -> dict[str, Any]:
    """The scheduler's run that started this job, from the newer variable or else from the older one."""
    from openlineage.client.facet_v2 import parent_run

    variable = "OPENLINEAGE_CONTEXT" if os.environ.get("OPENLINEAGE_CONTEXT") else "OPENLINEAGE_PARENT_ID"
    text = os.environ.get(variable)
    if not text:
        return {}
    try:
        if variable == "OPENLINEAGE_CONTEXT":
            parent = json.loads(text)["parent"]
        else:
            namespace, name, run_id = text.rsplit("/", 2)
            parent = {"run": {"runId": run_id}, "job": {"namespace": namespace, "name": name}}
        facet = parent_run.ParentRunFacet(
            parent_run.Run(**parent["run"]), parent_run.Job(**parent["job"]), producer=producer
        )
        if root := parent.get("root"):
            facet.root = parent_run.Root(parent_run.RootRun(**root["run"]), parent_run.RootJob(**root["job"]))
    except (ValueError, LookupError, TypeError):
        problem = f"{variable} does not name a namespace, a job and a run's UUID"
        raise ConfigError(problem, "Write it as OpenLineage specifies.") from None
    return {"parent": facet}


def _data_set(location: DataSet) -> tuple[str, str]:
    """Its namespace and its name, by OpenLineage's conventions. A glob is named by its folder."""
    if isinstance(location, str):
        return _table(location)
    location = split_glob(location)[0].resolve()
    if isinstance(location, Path):
        return "file", location.as_posix()
    namespace = f"{location.scheme}://{location.bucket}"
    if location.scheme == "az":
        account = os.environ.get("AZURE_STORAGE_ACCOUNT_NAME")
        namespace = f"abfss://{location.bucket}@{account}.dfs.core.windows.net"
    return namespace, location.key or "/"


def _table(address: str) -> tuple[str, str]:
    kind, _, rest = address.partition(":")
    if kind == "delta":
        return _data_set(locate(rest))
    if kind == "iceberg":
        catalog, _, name = rest.partition("/")
        return f"iceberg://{catalog}", name
    place, _, query = rest.rpartition("?table=")
    name = unquote(query.partition("&")[0])
    if kind == "duckdb":
        return f"duckdb://{place}", name
    server = urlsplit(place)
    return f"postgres://{server.netloc.rpartition('@')[2]}", f"{unquote(server.path[1:])}.{name}"


def _column_lineage(columns: Mapping[str, Sequence[str]], inputs: Sequence[DataSet], producer: str) -> Any:
    from openlineage.client.facet_v2 import column_lineage_dataset as facet

    sources = list(map(_data_set, inputs))
    fields = {
        name: facet.Fields([facet.InputField(*source, column) for source in sources for column in made_from])
        for name, made_from in columns.items()
    }
    return {"columnLineage": facet.ColumnLineageDatasetFacet(fields, producer=producer)} if fields else {}
