"""The tokens that arc records are those that the official Python clients report."""

import json
from pathlib import Path

import pytest

from model import LAST_WORDS, Model

CLIENT = (Path(__file__).parent / "client.py").read_text()


def call(lab, serve, key, api, *how):
    model = Model(key)
    preset = "claude" if api == "messages" else "codex"
    lab.env |= {"ANTHROPIC_API_KEY": key, "OPENAI_API_KEY": key}
    flags = ["--preset", preset, *serve(model).flags, "--tool", "python"]
    seen = json.loads(lab.arc("run", *flags, "--", "python3", "-", api, *how, stdin=CLIENT))
    assert seen["text"] == LAST_WORDS
    [entry] = lab.entries("net.request")
    return seen["usage"], entry


@pytest.mark.parametrize("how", ["whole", "streamed"])
@pytest.mark.parametrize("api", ["messages", "chat", "responses"])
def test_recorded_tokens_equal_the_clients(lab, serve, key, api, how):
    usage, entry = call(lab, serve, key, api, how)

    recorded = entry["net"]["usage"]
    assert usage["cache_read"] > 0
    assert entry["cost"]["tokens"] == usage.pop("total")
    assert {kind: recorded.get(kind, 0) for kind in usage} == usage
    assert not recorded.get("estimated")


def test_a_stream_without_usage_is_estimated_and_not_free(lab, serve, key):
    usage, entry = call(lab, serve, key, "chat", "streamed-without-usage")

    assert usage is None
    assert entry["net"]["usage"]["estimated"]
    assert entry["net"]["usage"]["input"] > 0 and entry["net"]["usage"]["output"] > 0
