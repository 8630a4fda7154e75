"""Fixtures that start servers on 127.0.0.1, and stop them by their process ids."""

import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from support import free_port, package


@contextmanager
def started(*arguments):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], cwd="/", **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(port):
    for _ in range(600):
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.1)
    pytest.fail(f"nothing listens on port {port}")


@pytest.fixture
def s3(monkeypatch):
    """A moto server with the bucket `lake`. Gives a boto3 client."""
    package("moto")
    import boto3

    port = free_port()
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with started("moto.server", "-H", "127.0.0.1", "-p", port) as server:
        wait_for(port)
        client = boto3.client("s3")
        client.create_bucket(Bucket="lake")
        client.server = server
        yield client
        client.close()


@pytest.fixture
def cluster(tmp_path_factory):
    """A Dask scheduler and two worker processes. Gives its address, and the processes, workers first."""
    package("distributed")
    from distributed import Client

    port = free_port()
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = ["distributed.cli.dask_worker", address, *local, "--no-nanny", "--nthreads", 1]
    with ExitStack() as stack:
        scheduler = stack.enter_context(started("distributed.cli.dask_scheduler", *local, "--port", port))
        workers = [
            stack.enter_context(started(*worker, "--local-directory", tmp_path_factory.mktemp("worker")))
            for _ in range(2)
        ]
        wait_for(port)
        with Client(address) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, [*workers, scheduler]
