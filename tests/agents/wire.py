"""A model's turn in each of three wire formats, whole and as server-sent events."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass
class Turn:
    """Some text, or else a call of `tool`. No token is in two of the counts."""

    id: str
    model: str
    input: int
    output: int
    cache_read: int
    cache_write: int
    text: str = ""
    tool: str = ""
    arguments: Json | str = ""

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


def event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def message(turn: Turn) -> Json:
    call = {"type": "tool_use", "id": f"toolu_{turn.id}", "name": turn.tool}
    text = {"type": "text", "text": turn.text}
    return {
        "id": f"msg_{turn.id}",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": [{**call, "input": turn.arguments} if turn.tool else text],
        "stop_reason": "tool_use" if turn.tool else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": turn.input,
            "output_tokens": turn.output,
            "cache_read_input_tokens": turn.cache_read,
            "cache_creation_input_tokens": turn.cache_write,
        },
    }


def message_events(turn: Turn) -> Iterator[bytes]:
    whole = message(turn)
    usage = {**whole["usage"], "output_tokens": 1}
    yield event("message_start", message=whole | dict(content=[], stop_reason=None, usage=usage))
    if turn.tool:
        block = whole["content"][0] | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": turn.text}
    yield event("content_block_start", index=0, content_block=block)
    yield event("ping")
    yield event("content_block_delta", index=0, delta=delta)
    yield event("content_block_stop", index=0)
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": turn.output})
    yield event("message_stop")


def completion(turn: Turn) -> Json:
    said = {"role": "assistant", "content": turn.text}
    return {
        "id": f"chatcmpl-{turn.id}",
        "object": "chat.completion",
        "created": 1,
        "model": turn.model,
        "choices": [{"index": 0, "message": said, "finish_reason": "stop"}],
        "usage": {
            "prompt_tokens": turn.input + turn.cache_read,
            "prompt_tokens_details": {"cached_tokens": turn.cache_read},
            "completion_tokens": turn.output,
            "total_tokens": turn.tokens,
        },
    }


def completion_events(turn: Turn, include_usage: bool) -> Iterator[bytes]:
    whole = completion(turn)

    def chunk(choices: list[Json], usage: Json | None = None) -> bytes:
        fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(whole | fields)}\n\n".encode()

    yield chunk([{"index": 0, "delta": whole["choices"][0]["message"], "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": "stop"}])
    if include_usage:
        yield chunk([], whole["usage"])
    yield b"data: [DONE]\n\n"


def response(turn: Turn) -> Json:
    item: Json = {"id": f"item_{turn.id}", "status": "completed"}
    if turn.tool:
        item |= {"type": "custom_tool_call", "call_id": f"call_{turn.id}", "name": turn.tool}
        item |= {"namespace": "functions", "input": turn.arguments}
    else:
        text = {"type": "output_text", "text": turn.text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [text]}
    return {
        "id": f"resp_{turn.id}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": turn.model,
        "output": [item],
        "usage": {
            "input_tokens": turn.input + turn.cache_read,
            "input_tokens_details": {"cached_tokens": turn.cache_read},
            "output_tokens": turn.output,
            "output_tokens_details": {"reasoning_tokens": turn.output // 2},
            "total_tokens": turn.tokens,
        },
    }


def response_events(turn: Turn) -> Iterator[bytes]:
    whole = response(turn)
    begun: Json = whole | {"status": "in_progress", "output": [], "usage": None}
    yield event("response.created", response=begun)
    yield event("response.output_item.added", output_index=0, item=whole["output"][0])
    yield event("response.output_item.done", output_index=0, item=whole["output"][0])
    yield event("response.completed", response=whole)
