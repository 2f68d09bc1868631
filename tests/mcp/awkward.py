#!/usr/bin/python3
"""An MCP server that does what the reference ones never do: odd names, pages, hangs and deaths.

It serves on stdio, or with `https` on a port of loopback, which it prints. With `modern` it knows
only the protocol of 2026.
"""

import json
import os
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

ODD = ["../up", "a/b", "..", "", "-rf", "é \x1b[2J\n", "x" * 300, "x" * 301, "a%2Fb"]
TOOLS = ["name", "fail", "wait", "cancelled", "grow", "die", "freeze", "huge", "token", *ODD]
URIS = ["t://h/a", "t://h/a/b", "t://h/../../up", "file:///blob"]
CAPABILITIES: Json = {"tools": {"listChanged": True}, "resources": {}}
IS_MODERN = "modern" in sys.argv
waited: list[str] = []
cancelled: list[Any] = []


def say(message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name: str, token: str) -> Json | None:
    if name == "wait":
        waited.append(name)
        return None
    if name == "die":
        print("dying words", file=sys.stderr, flush=True)
        os._exit(3)
    if name == "freeze":
        time.sleep(3600)
    if name == "grow":
        TOOLS.append("grown")
        say({"method": "notifications/tools/list_changed"})
    texts = {"cancelled": f"{len(cancelled)} of {len(waited)}", "token": token}
    text = "x" * (17 << 20) if name == "huge" else texts.get(name, json.dumps(name))
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def result(method: str, params: Json, token: str) -> Json | None:
    if method == "initialize" and not IS_MODERN:
        server = {"name": "awkward", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": CAPABILITIES, "serverInfo": server}
    if method == "server/discover" and IS_MODERN:
        lasting = {"ttlMs": 0, "cacheScope": "private"}
        return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, **lasting}
    if method == "tools/list":
        # An empty cursor leads on in 2026. Before that, some servers end a list with one.
        if IS_MODERN and "cursor" not in params:
            return {"tools": [], "nextCursor": ""}
        start = int(params.get("cursor") or 0)
        end = {} if IS_MODERN else {"nextCursor": ""}
        tool = {"description": "Clears \x1b[2J", "inputSchema": {"type": "object"}}
        more = {"nextCursor": str(start + 4)} if start + 4 < len(TOOLS) else end
        return {"tools": [{"name": name, **tool} for name in TOOLS[start : start + 4]], **more}
    if method == "tools/call":
        return call(params["name"], token)
    if method == "resources/list":
        return {"resources": [{"uri": uri, "name": "n"} for uri in URIS]}
    if method == "resources/read":
        uri = params["uri"]
        return {
            "contents": [{"uri": uri, **({"blob": "AP8="} if "blob" in uri else {"text": uri})}]
        }
    raise LookupError


def answer(message: Json, token: str = "") -> Json | None:
    if message["method"] == "notifications/cancelled":
        cancelled.append(message["params"]["requestId"])
    if "id" not in message:
        return None
    try:
        found = result(message["method"], message.get("params") or {}, token)
    except LookupError:
        return {"id": message["id"], "error": {"code": -32601, "message": "no such method"}}
    kind = {"resultType": "complete"} if IS_MODERN else {}
    return found and {"id": message["id"], "result": {**found, **kind}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        token = self.headers.get("Authorization", "")
        reply = answer(message, token)
        body = json.dumps({"jsonrpc": "2.0", **reply}).encode() if reply else b""
        status = 202 if not reply else 404 if IS_MODERN and "error" in reply else 200
        if self.path == "/busy":
            error = {"code": -32000, "message": "the quota is used up"}
            status, body = 429, json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode()
        moved = {"/bare": "http://tools.test/bare/", "/old": "/mcp"}.get(self.path)
        self.send_response(401 if token != "Bearer made-up-token" else 307 if moved else status)
        if moved:
            self.send_header("Location", moved)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if "https" in sys.argv:
    http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("server.pem", "server.key")
    http.socket = tls.wrap_socket(http.socket, server_side=True)
    print(http.server_port, flush=True)
    http.serve_forever()
print("a banner, which is not JSON", flush=True)
for line in sys.stdin:
    if said := answer(json.loads(line)):
        say(said)
