"""One server for all tests, at which the SDK's three variables point before any test runs."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from e2b import Sandbox
from lab import Lab
from serving import Server


@pytest.fixture(scope="session", autouse=True)
def server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="arc-e2b-") as folder:
        Path(folder).chmod(0o755)
        server = Server(Lab(Path(os.environ["ARC"]), Path(folder).resolve()))
        os.environ.update(server.variables)
        yield server
        server.close()


@pytest.fixture
def lab(server: Server) -> Lab:
    return server.lab


@pytest.fixture
def box(server: Server) -> Iterator[Sandbox]:
    with Sandbox.create() as sandbox:
        yield sandbox
