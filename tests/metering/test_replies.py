"""The meter reads each provider's counts exactly, and marks an estimate where a reply has none."""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.metering.bodies import BodyEvents
from fleet.metering.calls import Tokens, tokens_of
from fleet.metering.replies import READERS
from fleet.paths import FleetPaths
from tests.support.metering import REMOTE, ended_calls, new_meter, stream_of

TEXT = "é" * 40
MESSAGES_USAGE = {
    "input_tokens": 10,
    "cache_read_input_tokens": 60,
    "cache_creation_input_tokens": 30,
    "output_tokens": 1,
    "cache_creation": {"ephemeral_1h_input_tokens": 20},
}
RESPONSE = {
    "model": "m",
    "usage": {"input_tokens": 100, "output_tokens": 25, "input_tokens_details": {"cached_tokens": 60}},
}
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 25, "prompt_tokens_details": {"cached_tokens": 60}}
GEMINI_END = {
    "modelVersion": "m",
    "candidates": [{"finishReason": "STOP"}],
    "usageMetadata": {
        "promptTokenCount": 100,
        "cachedContentTokenCount": 60,
        "candidatesTokenCount": 5,
        "thoughtsTokenCount": 20,
    },
}
STREAMS = {
    "anthropic": [
        {"type": "message_start", "message": {"model": "m", "usage": MESSAGES_USAGE}},
        {"type": "content_block_delta", "delta": {"text": TEXT}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 25}},
        {"type": "message_stop"},
    ],
    "responses": [
        {"type": "response.created", "response": {"model": "m", "usage": None, "error": None}},
        {"type": "response.output_text.delta", "delta": TEXT},
        {"type": "response.completed", "response": RESPONSE},
    ],
    "chat": [
        {"model": "m", "choices": [{"delta": {"role": "assistant"}}], "usage": None},
        {"choices": [{"delta": {"content": TEXT}}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}},
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": CHAT_USAGE},
    ],
    "gemini": [
        {"candidates": [{"content": {"parts": []}}]},
        {"candidates": [{"content": {"parts": [{"text": TEXT}]}}]},
        GEMINI_END,
    ],
}
PLAIN_REPLIES = {
    "anthropic": {"type": "message", "model": "m", "usage": {**MESSAGES_USAGE, "output_tokens": 25}},
    "responses": {"object": "response", "error": None, **RESPONSE},
    "chat": {"model": "m", "choices": [{"message": {"content": "}"}, "finish_reason": "stop"}], "usage": CHAT_USAGE},
    "gemini": GEMINI_END,
}
EXPECTED = dict.fromkeys(STREAMS, Tokens(input=100, output=25, cache_read=60))
EXPECTED["anthropic"] = Tokens(input=100, output=25, cache_read=60, cache_write=30, cache_write_hour=20)
STREAMED_REQUEST = b'{"stream": true}'.ljust(400)


@pytest.fixture
def paths(tmp_path):
    return FleetPaths("test", tmp_path, tmp_path)


@pytest.fixture
def meter(paths):
    return new_meter(paths, paths.state)


def feed(meter, api, body, *, status=200, headers=None, size=7):
    call = meter.begin(REMOTE, api, "/v1/call?key=secret", STREAMED_REQUEST)
    call.start_reply(status, headers or {})
    for start in range(0, len(body), size):
        call.feed(body[start : start + size])
    return call


@pytest.mark.parametrize("form", ["stream", "crlf", "gzip", "plain"])
@pytest.mark.parametrize("api", STREAMS)
def test_the_counts_are_recorded_once_and_before_the_reply_ends(meter, paths, api, form):
    stream = stream_of(STREAMS[api])
    body = {
        "stream": b": comment\n\n" + stream + b"data: [DONE]\n\n",
        "crlf": stream.replace(b"\n", b"\r\n"),
        "gzip": gzip.compress(stream),
        "plain": json.dumps(PLAIN_REPLIES[api], indent=1).encode(),
    }[form]
    call = feed(meter, api, body, headers={"content-encoding": "gzip"} if form == "gzip" else {})
    [record] = ended_calls(paths)
    assert (tokens_of(record), record["model"], record["isEstimate"]) == (EXPECTED[api], "m", False)
    assert record["url"] == "https://models.example/v1/call"
    call.abort()
    assert ended_calls(paths) == [record]


@pytest.mark.parametrize("api", STREAMS)
def test_an_interrupted_stream_gets_a_marked_estimate(meter, paths, api):
    feed(meter, api, stream_of(STREAMS[api][:2])).abort()
    [record] = ended_calls(paths)
    assert (record["tokens"]["input"], record["tokens"]["output"], record["isEstimate"]) == (100, 10, True)


def test_a_stream_that_asked_for_no_counts_is_not_free(meter, paths):
    feed(meter, "chat", stream_of(STREAMS["chat"][:-1]) + b"data: [DONE]\n\n").finish()
    [record] = ended_calls(paths)
    assert (tokens_of(record).total, record["isEstimate"]) == (110, True)


def test_a_websocket_s_call_ends_with_its_response_and_the_next_estimate_includes_the_history(meter, paths):
    first = meter.begin(REMOTE, "responses", "/v1/responses", b'{"type":"response.create"}')
    assert [first.feed_message(json.dumps(event)) for event in STREAMS["responses"]] == [False, False, True]
    first.finish()
    request = b'{"type":"response.create","previous_response_id":"r"}'.ljust(80)
    second = meter.begin(REMOTE, "responses", "/v1/responses", request)
    second.feed_message(json.dumps(STREAMS["responses"][0]))
    second.abort()
    assert list(map(tokens_of, ended_calls(paths))) == [EXPECTED["responses"], Tokens(input=145, cache_read=60)]


def test_an_error_costs_nothing(meter, paths):
    error = {"type": "error", "error": {"message": "no"}}
    feed(meter, "anthropic", json.dumps(error).encode(), status=429).finish()
    feed(meter, "chat", stream_of([error])).finish()
    meter.begin(REMOTE, "chat", "/v1/chat/completions", b"{}").finish()
    assert meter.begin(REMOTE, "responses", "/v1/responses", b"{}").feed_message(json.dumps(error))
    assert sum(tokens_of(record).total for record in ended_calls(paths)) == 0


def test_the_server_s_own_compaction_and_searches_count(meter, paths):
    iterations = [{"input_tokens": 1000, "output_tokens": 200}, {"input_tokens": 50, "output_tokens": 5}]
    usage = {**iterations[1], "iterations": iterations, "server_tool_use": {"web_search_requests": 2}, "speed": "fast"}
    feed(meter, "anthropic", json.dumps({"type": "message", "usage": usage}).encode())
    [record] = ended_calls(paths)
    assert (tokens_of(record), record["variant"]) == (Tokens(1050, 205, web_searches=2), {"speed": "fast"})


KEYS = st.sampled_from(
    [
        *("type", "message", "response", "usage", "usageMetadata", "choices", "candidates", "delta", "model", "item"),
        *("input_tokens", "prompt_tokens", "promptTokenCount", "completion_tokens", "iterations", "content", "cost"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=25)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), max_size=3), st.binary(max_size=20))
def test_no_reply_breaks_a_reader(events, noise):
    body = b"".join(b"data: " + json.dumps(event).encode() + b"\n\n" + noise + b"\n" for event in events)
    for reader in READERS.values():
        reply = reader()
        for event in BodyEvents({}).feed(body):
            reply.take(event)
        assert all(type(count) is int and count >= 0 for count in reply.tokens or ())
        assert reply.model.isprintable()
