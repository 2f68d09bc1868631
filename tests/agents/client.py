"""Runs in a sandbox: makes one call with an official client, and prints what that client saw."""

import json
import sys

Seen = tuple[str, dict[str, int] | None]


def messages(how: str) -> Seen:
    from anthropic import Anthropic
    from anthropic.types import MessageParam

    api, model = Anthropic().messages, "claude-haiku-4-5"
    said: list[MessageParam] = [{"role": "user", "content": "Hello"}]
    if how == "whole":
        message = api.create(model=model, max_tokens=99, messages=said)
    else:
        with api.stream(model=model, max_tokens=99, messages=said) as stream:
            message = stream.get_final_message()
    usage = {
        "input": message.usage.input_tokens,
        "output": message.usage.output_tokens,
        "cache_read": message.usage.cache_read_input_tokens or 0,
        "cache_write": message.usage.cache_creation_input_tokens or 0,
    }
    text = "".join(block.text for block in message.content if block.type == "text")
    return text, usage | {"total": sum(usage.values())}


def chat(how: str) -> Seen:
    from openai import OpenAI, omit
    from openai.types.chat import ChatCompletionMessageParam

    api = OpenAI().chat.completions
    said: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Hello"}]
    if how == "whole":
        completion = api.create(model="gpt-5", messages=said)
        text, usage = completion.choices[0].message.content or "", completion.usage
    else:
        stream = api.create(
            model="gpt-5",
            messages=said,
            stream=True,
            stream_options={"include_usage": True} if how == "streamed" else omit,
        )
        chunks = list(stream)
        text = "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)
        usage = chunks[-1].usage
    if not usage or not usage.prompt_tokens_details:
        return text, None
    cached = usage.prompt_tokens_details.cached_tokens or 0
    return text, split(usage.prompt_tokens, cached, usage.completion_tokens, usage.total_tokens)


def responses(how: str) -> Seen:
    from openai import OpenAI

    api = OpenAI().responses
    if how == "whole":
        response = api.create(model="gpt-5", input="Hello")
    else:
        events = api.create(model="gpt-5", input="Hello", stream=True)
        [response] = [event.response for event in events if event.type == "response.completed"]
    usage = response.usage
    assert usage
    cached = usage.input_tokens_details.cached_tokens
    counts = split(usage.input_tokens, cached, usage.output_tokens, usage.total_tokens)
    return response.output_text, counts


def split(prompt: int, cached: int, output: int, total: int) -> dict[str, int]:
    """OpenAI counts cached tokens among the prompt's, and arc beside them."""
    return {"input": prompt - cached, "cache_read": cached, "output": output, "total": total}


text, usage = {"messages": messages, "chat": chat, "responses": responses}[sys.argv[1]](sys.argv[2])
print(json.dumps({"text": text, "usage": usage}))
