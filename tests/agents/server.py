"""An HTTPS server on loopback that stands in for real hosts, under a made-up authority."""

import json
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOSTS = [
    "api.anthropic.com",
    "api.openai.com",
    "files.pythonhosted.org",
    "github.com",
    "index.crates.io",
    "platform.claude.com",
    "pypi.org",
    "registry.npmjs.org",
    "static.crates.io",
]


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def url(self) -> str:
        return f"https://{self.headers['Host']}{self.target}"


@dataclass
class Reply:
    """A body that is not `bytes` is sent in chunks."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(json.dumps(value).encode(), status, {"Content-Type": "application/json"})


class Authority:
    """A root, and one certificate under it for all of `HOSTS`."""

    def __init__(self, folder: Path) -> None:
        def issue(name: str, *options: str) -> None:
            command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
            files = f"-subj /CN=made-up-{name} -keyout {name}.key -out {name}.pem"
            words = [*command.split(), *files.split(), *options]
            subprocess.run(words, cwd=folder, check=True, capture_output=True)

        names = ",".join(f"DNS:{host}" for host in HOSTS)
        issue("root")
        issue(
            "leaf",
            *("-CA", "root.pem", "-CAkey", "root.key"),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )
        self.root = folder / "root.pem"
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(folder / "leaf.pem", folder / "leaf.key")


class Server(ThreadingHTTPServer):
    """Answers with `answer`, and keeps every request. Without an authority it speaks plain HTTP."""

    def __init__(self, answer: Callable[[Request], Reply], authority: Authority | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.requests: list[Request] = []
        # The flags that send a mount here, whatever host it names.
        self.flags = ["--connect-to", f"127.0.0.1:{self.server_port}"]
        if authority:
            self.socket = authority.context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
            self.flags += ["--ca", str(authority.root)]
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        # A client may hang up at any time.
        if not isinstance(sys.exception(), OSError):
            raise


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def serve(self) -> None:
        request = Request(self.command, self.path, self.headers, self.read_body())
        self.server.requests.append(request)
        reply = self.server.answer(request)
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else reply.body)
        else:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in [*reply.body, b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    do_GET = do_HEAD = do_POST = serve

    def log_message(self, format: str, *args: object) -> None:
        pass
