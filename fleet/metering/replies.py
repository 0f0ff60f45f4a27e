"""Reads the model's name and the tokens from the events of one reply, in each provider's format.

A reply that is not streamed is a single event. The server is not trusted to keep to its format, so a value of the
wrong type counts as missing.
"""

from __future__ import annotations

import abc
from typing import Any

from fleet.metering.calls import Tokens
from fleet.wire import Json

_MAX_NAME_CHARS = 200
_MAX_COUNT = 10**10
_LAST_RESPONSE_EVENTS = ("completed", "incomplete", "failed", "done")


class Reply(abc.ABC):
    """Collects what the events of one reply say about its usage."""

    def __init__(self) -> None:
        self.model = ""
        self.variant: dict[str, str] = {}
        # The latest counts that the provider has given, which may be partial until `is_complete`.
        self.tokens: Tokens | None = None
        self.stated_cost: float | None = None
        # The length of the text, reasoning and tool arguments so far, from which missing counts are estimated.
        self.output_chars = 0
        self.is_complete = False
        self.has_failed = False

    def take(self, event: Json) -> None:
        """Read the next event."""
        if event.get("error") or event.get("type") == "error":
            self.has_failed = True
        else:
            self._take(event)

    @abc.abstractmethod
    def _take(self, event: Json) -> None:
        """Read an event that is not an error."""

    def _note_model(self, name: object) -> None:
        if name and isinstance(name, str):
            self.model = printable_name(name)

    def _note_variant(self, source: Json, option: str) -> None:
        if isinstance(source.get(option), str):
            self.variant[option] = printable_name(source[option])

    def _note_openai_usage(self, source: Json, *, input_name: str, output_name: str) -> None:
        """Read the fields that OpenAI's two APIs share. Their input count includes the cached tokens."""
        self._note_model(source.get("model"))
        self._note_variant(source, "service_tier")
        usage = _object(source, "usage")
        if f"{input_name}_tokens" not in usage:
            return
        details = _object(usage, f"{input_name}_tokens_details")
        tokens_in = _count(usage, f"{input_name}_tokens")
        self.tokens = Tokens(
            input=tokens_in,
            # xAI and Gemini leave the reasoning out of the output count, but not out of the total.
            output=max(_count(usage, f"{output_name}_tokens"), _count(usage, "total_tokens") - tokens_in),
            cache_read=_count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens"),
            cache_write=_count(details, "cache_write_tokens"),
        )
        # With a key of the user's own behind OpenRouter, `cost` is only OpenRouter's fee.
        if _is_amount(usage.get("cost")) and not usage.get("is_byok"):
            self.stated_cost = usage["cost"]


class MessagesReply(Reply):
    """Reads Anthropic's Messages API. A later count replaces an earlier one, and is never added to it."""

    def __init__(self) -> None:
        super().__init__()
        self._usage: Json = {}

    def _take(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self.output_chars += _chars(_object(event, "delta"), "text", "thinking", "partial_json")
            return
        message = _object(event, "message") or event
        self._note_model(message.get("model"))
        self._usage |= {name: value for name, value in _object(message, "usage").items() if value}
        self._note_variant(self._usage, "speed")
        if self._usage:
            self.tokens = self._total()
        if kind == "message":
            self.output_chars += sum(_chars(block, "text", "thinking") for block in _objects(event, "content"))
        self.is_complete = kind in ("message_stop", "message")

    def _total(self) -> Tokens:
        # The plain counts leave out the iterations in which the server compacted the conversation.
        iterations = _objects(self._usage, "iterations") or [self._usage]
        cache_read = sum(_count(each, "cache_read_input_tokens") for each in iterations)
        cache_write = sum(_count(each, "cache_creation_input_tokens") for each in iterations)
        lifetimes = [_object(each, "cache_creation") for each in iterations]
        return Tokens(
            input=sum(_count(each, "input_tokens") for each in iterations) + cache_read + cache_write,
            output=sum(_count(each, "output_tokens") for each in iterations),
            cache_read=cache_read,
            cache_write=cache_write,
            cache_write_hour=sum(_count(each, "ephemeral_1h_input_tokens") for each in lifetimes),
            web_searches=_count(_object(self._usage, "server_tool_use"), "web_search_requests"),
        )


class ResponsesReply(Reply):
    """Reads OpenAI's Responses API, whose events are the same over SSE and over a WebSocket."""

    def __init__(self) -> None:
        super().__init__()
        self._web_searches = 0

    def _take(self, event: Json) -> None:
        kind = str(event.get("type", ""))
        if kind.endswith(".delta"):
            self.output_chars += _chars(event, "delta")
            return
        if _object(event, "item").get("type") == "web_search_call" and kind == "response.output_item.done":
            self._web_searches += 1
        response = _object(event, "response") or event
        self._note_openai_usage(response, input_name="input", output_name="output")
        if self.tokens:
            listed = sum(item.get("type") == "web_search_call" for item in _objects(response, "output"))
            self.tokens = self.tokens._replace(web_searches=max(listed, self._web_searches))
        self.has_failed = kind == "response.failed"
        is_plain_reply = not kind and self.tokens is not None
        self.is_complete = is_plain_reply or kind.removeprefix("response.") in _LAST_RESPONSE_EVENTS


class ChatReply(Reply):
    """Reads OpenAI's Chat Completions API. A stream has counts only if its request has asked for them."""

    def __init__(self) -> None:
        super().__init__()
        self._has_stopped = False

    def _take(self, event: Json) -> None:
        choices = _objects(event, "choices")
        for choice in choices:
            said = _object(choice, "delta") or _object(choice, "message")
            self.output_chars += _chars(said, "content", "reasoning", "reasoning_content")
            calls = _objects(said, "tool_calls")
            self.output_chars += sum(_chars(_object(call, "function"), "arguments") for call in calls)
            self._has_stopped |= bool(choice.get("finish_reason"))
        self._note_openai_usage(event, input_name="prompt", output_name="completion")
        # Some servers put the counts so far, or zeros, into every chunk.
        has_counts = bool(_count(_object(event, "usage"), "completion_tokens"))
        self.is_complete = has_counts and (self._has_stopped or not choices)


class GeminiReply(Reply):
    """Reads Google's Gemini API. Each chunk may have the counts so far."""

    def __init__(self) -> None:
        super().__init__()
        self._has_stopped = False

    def _take(self, event: Json) -> None:
        response = _object(event, "response") or event  # Code Assist wraps each chunk.
        self._note_model(response.get("modelVersion"))
        for candidate in _objects(response, "candidates"):
            self.output_chars += sum(_chars(part, "text") for part in _objects(_object(candidate, "content"), "parts"))
            self._has_stopped |= bool(candidate.get("finishReason"))
        usage = _object(response, "usageMetadata")
        if "promptTokenCount" in usage:
            self.tokens = Tokens(
                input=_count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount"),
                output=_count(usage, "candidatesTokenCount") + _count(usage, "thoughtsTokenCount"),
                cache_read=_count(usage, "cachedContentTokenCount"),
            )
            self.is_complete = self._has_stopped


class BedrockReply(MessagesReply):
    """Reads Bedrock's `invoke`, which passes on the model's own events, and adds the counts to the last of them."""

    def _take(self, event: Json) -> None:
        super()._take(event)
        metrics = _object(event, "amazon-bedrock-invocationMetrics")
        if metrics and not self.tokens:
            self.tokens = _bedrock_tokens(metrics, "TokenCount")
            self.is_complete = True


class ConverseReply(Reply):
    """Reads Bedrock's Converse API. The counts are in the last event, and no event names the model."""

    def _take(self, event: Json) -> None:
        delta = _object(event, "delta")
        self.output_chars += _chars(delta, "text") + _chars(_object(delta, "toolUse"), "input")
        self.output_chars += _chars(_object(delta, "reasoningContent"), "text")
        if usage := _object(event, "usage"):
            for_an_hour = (each for each in _objects(usage, "cacheDetails") if each.get("ttl") == "1h")
            cache_write_hour = sum(_count(each, "inputTokens") for each in for_an_hour)
            self.tokens = _bedrock_tokens(usage, "Tokens")._replace(cache_write_hour=cache_write_hour)
            self.is_complete = True


def _bedrock_tokens(counts: Json, suffix: str) -> Tokens:
    """Return the counts whose names end with `suffix`. Bedrock's input count leaves out the cached tokens."""
    cache_read, cache_write = (_count(counts, f"cache{kind}Input{suffix}") for kind in ("Read", "Write"))
    return Tokens(
        input=_count(counts, f"input{suffix}") + cache_read + cache_write,
        output=_count(counts, f"output{suffix}"),
        cache_read=cache_read,
        cache_write=cache_write,
    )


# The keys are the values that a gateway rule's `api` may have.
READERS: dict[str, type[Reply]] = {
    "anthropic": MessagesReply,
    "responses": ResponsesReply,
    "chat": ChatReply,
    "gemini": GeminiReply,
    "bedrock": BedrockReply,
    "converse": ConverseReply,
}


def printable_name(name: str) -> str:
    """Return a name from a request or a reply, shortened and without control characters."""
    shortened = name[:_MAX_NAME_CHARS]
    return shortened if shortened.isprintable() else "".join(filter(str.isprintable, shortened))


def _object(source: Json, key: str) -> Json:
    value = source.get(key)
    return value if isinstance(value, dict) else {}


def _objects(source: Json, key: str) -> list[Json]:
    value = source.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _MAX_COUNT


def _count(source: Json, key: str) -> int:
    return int(source[key]) if _is_amount(source.get(key)) else 0


def _chars(source: Json, *keys: str) -> int:
    return sum(len(source[key]) for key in keys if isinstance(source.get(key), str))
