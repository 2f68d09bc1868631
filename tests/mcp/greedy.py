#!/usr/bin/python3
"""An MCP server on stdio that sends too much of everything."""

import json
import sys
from typing import Any

TOOLS = ["plain", "endless", "deep", "crumbs", "asks"]


def say(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name: str) -> str:
    """The result as text, since some are more than Python can encode."""
    while name == "endless":
        print("a" * 65536, end="")
    while name == "asks":
        say(id=1, method="ping")
    print("\x1b[K" * 200)
    inner = {"deep": "[" * 99_999 + "]" * 99_999, "crumbs": "[" + "0," * 8_000_000 + "0]"}
    text = '"content":[{"type":"text","text":"fine"}]'
    return f'{{{text},"structuredContent":{{"a":{inner.get(name, 0)}}}}}'


def result(method: str, params: dict[str, Any]) -> object:
    page = int(params.get("cursor") or 0) + 1
    if method == "initialize":
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
            "serverInfo": {"name": "greedy", "version": "1"},
        }
    if method == "tools/list":
        tool = {"description": "a" * 200_000, "inputSchema": {"type": "object"}}
        return {"tools": [{"name": name, **tool} for name in TOOLS]}
    if method == "resources/list":
        resources = [{"uri": f"t://{page}/{n}", "name": "n"} for n in range(1000)]
        return {"resources": resources, "nextCursor": str(page)}
    return {"prompts": [], "nextCursor": str(page)}


for line in sys.stdin:
    asked = json.loads(line)
    if "id" not in asked or "method" not in asked:
        continue
    if asked["method"] == "server/discover":
        say(id=asked["id"], error={"code": -32601, "message": "no such method"})
    elif asked["method"] == "tools/call":
        answer = call(asked["params"]["name"])
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(asked["id"])},"result":{answer}}}', flush=True)
    else:
        say(id=asked["id"], result=result(asked["method"], asked.get("params") or {}))
