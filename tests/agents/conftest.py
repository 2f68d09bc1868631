import secrets
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from lab import Lab, need
from server import Authority, Reply, Request, Server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--arc", type=Path, required=True, help="the binary to test")


@pytest.fixture
def lab(pytestconfig: pytest.Config) -> Iterator[Lab]:
    # Unlike pytest's own, this folder can be opened to the user that root's sandboxes run as.
    with tempfile.TemporaryDirectory(prefix="arc-agents-") as folder:
        Path(folder).chmod(0o755)
        lab = Lab(pytestconfig.getoption("arc"), Path(folder).resolve())
        yield lab
        lab.arc("stop", status=None)


@pytest.fixture
def key() -> str:
    return f"sk-made-up-{secrets.token_hex(20)}"


@pytest.fixture(scope="session")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    need("openssl")
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def serve(authority: Authority) -> Iterator[Callable[..., Server]]:
    servers: list[Server] = []

    def start(answer: Callable[[Request], Reply], tls: bool = True) -> Server:
        servers.append(Server(answer, authority if tls else None))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
