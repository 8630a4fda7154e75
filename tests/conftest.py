import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from scalebook.cli import invoke
from scalebook.running.job import Job

pytest_plugins = ["five_days", "projects", "servers", "warehouses"]
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25 if os.environ.get("SCALEBOOK_TEST_EVERYTHING") else 12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "OPENLINEAGE"))]:
    del os.environ[name]
for name in ("SCALEBOOK_STORE", "SCALEBOOK_SIGNING_KEY", "SCALEBOOK_TRUST"):
    os.environ.pop(name, None)
# No test can reach a real service, even by mistake.
os.environ |= {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "dummy-key-id",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
    "ORT_DISABLE_TELEMETRY": "1",
}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Hundreds of commands would each compile the source again.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _results_have_only_their_declared_keys(monkeypatch):
    result_of = Job.result

    def checked(job, kind, facts):
        assert facts.keys() <= kind.__annotations__.keys()
        return result_of(job, kind, facts)

    monkeypatch.setattr(Job, "result", checked)


@pytest.fixture
def logged(caplog):
    """Gives the messages so far. `caplog.text` will not do: once PySpark is imported, it is escaped JSON."""
    return lambda: "\n".join(caplog.messages)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        ran = Ran(invoke([str(argument) for argument in arguments]), *capsys.readouterr())
        assert ran.status == status, ran.err
        assert "Traceback" not in ran.err
        return ran

    return run


@pytest.fixture
def small_tasks(monkeypatch):
    """Tasks of 256 rows, so that small inputs exercise the merging."""
    monkeypatch.setattr("scalebook.sources.tasks._TASK_ROWS", 256)


@pytest.fixture
def process():
    """Runs a command as its own process, with more environment variables."""

    def run(*arguments, **environment):
        command = [sys.executable, "-m", "scalebook", *arguments]
        return subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, timeout=120
        )

    return run
