"""A scripted model behind Anthropic's and OpenAI's APIs, which insists on one key."""

import itertools
import json
from collections.abc import Iterator, Sequence

import wire
from server import Reply, Request, json_reply
from wire import Json, Turn

LAST_WORDS = "That is all done."
GREETINGS = ("/api/hello", "/v1/oauth/hello")


class Model:
    """Has an agent run `commands`, one in each turn, and then says `LAST_WORDS`."""

    def __init__(self, key: str | None, commands: Sequence[str] = ()) -> None:
        self.key = key
        self.commands = commands
        self.turns: list[Turn] = []
        self.unauthorised: list[Request] = []
        self.numbers = itertools.count(1)

    def __call__(self, request: Request) -> Reply:
        if request.path in GREETINGS:
            return json_reply({"message": "hello"})
        given = request.headers["X-Api-Key"] or request.headers["Authorization"] or ""
        if self.key and given.removeprefix("Bearer ") != self.key:
            self.unauthorised.append(request)
            return error(401, "authentication_error")
        reply = self.answer(request)
        # A careless upstream, so that the key has a way into the sandbox unless it is scrubbed.
        reply.headers["X-Request-Id"] = reply.headers["Request-Id"] = given
        return reply

    def answer(self, request: Request) -> Reply:
        if request.headers["Upgrade"]:
            return error(426, "no_websockets")
        if request.path not in ("/v1/messages", "/v1/chat/completions", "/v1/responses"):
            return error(404, "not_found_error")
        asked = json.loads(request.body)
        turn = self.next_turn(asked, writes_cache=request.path == "/v1/messages")
        events: Iterator[bytes]
        if request.path == "/v1/messages":
            whole, events = wire.message(turn), wire.message_events(turn)
        elif request.path == "/v1/responses":
            whole, events = wire.response(turn), wire.response_events(turn)
        else:
            include_usage = asked.get("stream_options", {}).get("include_usage", False)
            whole, events = wire.completion(turn), wire.completion_events(turn, include_usage)
        if asked.get("stream"):
            return Reply(events, headers={"Content-Type": "text/event-stream"})
        return json_reply(whole)

    def next_turn(self, asked: Json, writes_cache: bool) -> Turn:
        n = next(self.numbers)
        turn = Turn(f"{n:04}", asked["model"], 100 + n, 20 + n, 3000 + n, (400 + n) * writes_cache)
        done = sum(1 for earlier in self.turns if earlier.tool)
        if done < len(self.commands) and (call := shell_call(asked, self.commands[done])):
            turn.tool, turn.arguments = call
        else:
            turn.text = LAST_WORDS
        self.turns.append(turn)
        return turn


def shell_call(asked: Json, command: str) -> tuple[str, Json | str] | None:
    """The tool and arguments that run `command`, if the request offers a shell."""
    for tool in asked.get("tools", []):
        if tool["name"] in ("Bash", "bash"):
            return tool["name"], {"command": command}
    # Codex lists its tools among the input, and has them called from JavaScript.
    if any(isinstance(item, dict) and "tools" in item for item in asked.get("input", [])):
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        return "exec", f"text((await tools.exec_command({arguments})).output)"
    return None


def error(status: int, kind: str) -> Reply:
    return json_reply({"type": "error", "error": {"type": kind, "message": kind}}, status)
