"""`arc serve` on a port of the loopback, and requests to it that no SDK would make."""

import subprocess
import time
from collections.abc import Callable
from typing import Any

import httpx
from e2b import Sandbox
from lab import PATIENCE, Lab


class Server:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self.key = self.new_key()
        self.url = "http://127.0.0.1:0"
        self.start()
        self.variables = {
            "E2B_API_URL": self.url,
            "E2B_SANDBOX_URL": self.url,
            "E2B_API_KEY": self.key,
        }

    def new_key(self, *flags: str) -> str:
        return self.lab.arc("token", "create", *flags).strip()

    def start(self) -> None:
        """Starts it, on the port that it last had."""
        words = [str(self.lab.binary), "serve", "--listen", self.url.removeprefix("http://")]
        self.process = subprocess.Popen(words, env=self.lab.env, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        self.url = self.process.stdout.readline().strip()
        # With an empty address, the SDK would turn to its default host.
        assert self.url.startswith("http://127.0.0.1:"), "the server did not start"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        self.kill()
        for computer in self.lab.json("ls"):
            self.lab.arc("stop", computer["name"], "--all", status=None)

    def call(self, route: str, headers: dict[str, str], **more: Any) -> httpx.Response:
        method, path = route.split()
        return httpx.request(method, self.url + path, headers=headers, timeout=PATIENCE, **more)

    def ticket(self, box: Sandbox, key: str | None = None) -> dict[str, str]:
        """The headers by which the holder of `key` uses the sandbox API."""
        route = f"POST /sandboxes/{box.sandbox_id}/connect"
        token = self.call(route, {"x-api-key": key or self.key}).json()["envdAccessToken"]
        return {"e2b-sandbox-id": box.sandbox_id, "x-access-token": token}


def session(box: Sandbox) -> str:
    return box.sandbox_id.rsplit("-", 1)[1]


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE / 3
    while not holds():
        assert time.monotonic() < deadline, "it never came to hold"
        time.sleep(0.05)
