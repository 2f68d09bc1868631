"""A small MCP server on standard input and output, with a made-up exchange rate."""

import json
import sys
from typing import Any

DOLLARS_PER_EURO = 1.25
NUMBER = {"type": "object", "properties": {"euros": {"type": "number"}}, "required": ["euros"]}
TOOLS = [
    {"name": "convert", "description": "Converts euros to dollars", "inputSchema": NUMBER},
    {
        "name": "rate",
        "description": "Gives the dollars in a euro",
        "inputSchema": {"type": "object"},
    },
]


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """The result of a request. An unknown method or a missing argument is a KeyError."""
    if method == "initialize":
        about = {"name": "rates", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/call":
        euros = params["arguments"]["euros"] if params["name"] == "convert" else 1
        return {"content": [{"type": "text", "text": f"{euros * DOLLARS_PER_EURO:.2f}"}]}
    results: dict[str, dict[str, Any]] = {"ping": {}, "tools/list": {"tools": TOOLS}}
    return results[method]


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"]}
        try:
            reply["result"] = answer(request["method"], request.get("params", {}))
        except (KeyError, TypeError) as error:
            reply["error"] = {"code": -32602, "message": f"cannot use {error}"}
        print(json.dumps(reply), flush=True)
