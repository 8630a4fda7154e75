"""Fixtures that start servers on 127.0.0.1, and stop them by their process ids."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

from proxy import Proxy
from support import free_port, package, program


@contextmanager
def started(*arguments, program=(sys.executable, "-m")):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*program, *map(str, arguments)], cwd="/", **quiet) as process:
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
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    with started("moto.server", "-H", "127.0.0.1", "-p", port) as server:
        wait_for(port)
        client = boto3.client("s3")
        client.create_bucket(Bucket="lake")
        client.server, client.port = server, port
        yield client
        client.close()


@pytest.fixture
def proxy(s3, monkeypatch):
    """Stands between scalebook and moto."""
    with Proxy(s3.port) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def azure(monkeypatch):
    """An Azurite server with the container `lake`."""
    azurite, port = program("azurite-blob"), free_port()
    package("azure")
    from azure.storage.blob import ContainerClient

    key, endpoint = "ZHVtbXktc2VjcmV0", f"http://127.0.0.1:{port}/dummy"
    monkeypatch.setenv("AZURITE_ACCOUNTS", f"dummy:{key}")
    for name, value in {"ACCOUNT_NAME": "dummy", "ACCOUNT_KEY": key, "ENDPOINT": endpoint}.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    options = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    with started("--blobHost", "127.0.0.1", "--blobPort", port, *options, program=[azurite]):
        wait_for(port)
        with ContainerClient(endpoint, "lake", {"account_name": "dummy", "account_key": key}) as client:
            client.create_container()
        yield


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
