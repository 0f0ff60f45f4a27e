"""Prices come from the config and from genai-prices, and a model without one has no price."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from fleet.metering import catalogue_lookup, prices
from fleet.metering.calls import Tokens

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
TOKENS = Tokens(input=300_000, output=2000, cache_read=100_000, cache_write=50_000, cache_write_hour=20_000)
SAME_TOKENS = {
    "input_tokens": 300_000,
    "output_tokens": 2000,
    "cache_read_tokens": 100_000,
    "cache_write_tokens": 50_000,
    "cache_write_1h_tokens": 20_000,
}


def use_of(model, url="https://models.example/v1", **fields):
    fixed = {"requestedModel": "", "provider": "example", "isLocal": False, "variant": {}, "at": NOON.timestamp()}
    return {"model": model, "url": url, **fixed, **fields}


def listed_cost(use):
    question = prices._question(use)
    rates = catalogue_lookup.day_of_rates(json.loads(question)) if question else []
    return prices.cost_of(TOKENS, rates[-1][1]) if rates else None


def library_cost(model, **options):
    usage = genai_prices.Usage(**SAME_TOKENS)
    return pytest.approx(
        float(genai_prices.calc_price(usage, model, genai_request_timestamp=NOON, **options).total_price)
    )


def test_our_sums_agree_with_the_library_s_for_every_model_that_it_lists():
    small = Tokens(input=900, output=70, cache_read=500, web_searches=2)
    cases = [
        (TOKENS, genai_prices.Usage(**SAME_TOKENS)),
        (small, genai_prices.Usage(input_tokens=900, output_tokens=70, cache_read_tokens=500, web_searches=2)),
    ]
    for model in (model for provider in providers for model in provider.models):
        listed = model.get_prices(NOON)
        for tokens, usage in cases:
            expected = float(listed.calc_price(usage)["total_price"])
            assert prices.cost_of(tokens, catalogue_lookup.rates_of(listed)) == pytest.approx(expected), model.id


def test_the_server_and_the_service_tier_decide_the_price():
    flex = {"service_tier": "flex"}
    at_openai = use_of("gpt-5.5", "https://api.openai.com/v1/responses", variant=flex)
    assert listed_cost(at_openai) == library_cost("gpt-5.5", price_context=flex) != library_cost("gpt-5.5")
    at_groq = use_of("openai/gpt-oss-120b", "https://api.groq.com/openai/v1/chat/completions")
    assert listed_cost(at_groq) == library_cost("openai/gpt-oss-120b", provider_id="groq")


@pytest.mark.parametrize("is_local", [True, False])
def test_an_unknown_server_has_a_vendor_s_price_only_for_a_model_that_nobody_else_can_run(is_local):
    for model in ("gpt-oss-120b", "deepseek-chat", "mistral-large", "claude-of-the-future"):
        assert listed_cost(use_of(model, isLocal=is_local)) is None
    proxied = use_of("anthropic/claude-sonnet-4-5", isLocal=is_local)
    assert listed_cost(proxied) == library_cost("claude-sonnet-4-5")


def test_the_most_specific_key_of_the_config_wins():
    keys = ["models.example/m1", "models.example/*", "example/m1", "M1", "asked", "m1*", "m*", "other.example/*"]
    use = use_of("m1-2026-01-01", requestedModel="asked", isLocal=True)
    for first in range(len(keys)):
        configured = {key: {"input": [(0, number)]} for number, key in reversed(list(enumerate(keys))[first:])}
        expected = {"input": [(0, first)]} if first < len(keys) - 1 else None
        assert prices.configured_rates(use, configured) == expected


@pytest.mark.parametrize(
    "key", ["http://127.0.0.1:8080/*", "http://localhost:8080/v1/m1", "LOCALHOST:8080/v1/*", "http://localhost:8080/v1"]
)
def test_a_server_may_be_named_by_its_url_and_by_any_name_of_loopback(key):
    assert prices.configured_rates(use_of("m1", "http://127.0.0.1:8080/v1/responses"), {key: {}}) == {}
    assert prices.configured_rates(use_of("m1", "http://127.0.0.1:8081/v1/responses"), {key: {}}) is None


def test_the_name_in_a_request_does_not_price_a_vendor_s_model():
    use = use_of("gpt-4o", requestedModel="free-model")
    assert prices.configured_rates(use, {"free-*": {}}) is None


def test_a_lookup_is_done_once_for_all_processes_and_follows_the_time_of_day(tmp_path, monkeypatch):
    day = datetime(2025, 6, 1, 12, tzinfo=UTC)
    moments = [day, day.replace(hour=20)]
    uses = [use_of("deepseek-chat", "https://api.deepseek.com/v1", at=moment.timestamp()) for moment in moments]
    first = [prices.Catalogue(tmp_path).rates(uses[0])]
    monkeypatch.setattr(sys, "executable", "/nonexistent")
    first.append(prices.Catalogue(tmp_path).rates(uses[1]))
    usage = genai_prices.Usage(**SAME_TOKENS)
    expected = [genai_prices.calc_price(usage, "deepseek-chat", genai_request_timestamp=at) for at in moments]
    costs = [prices.cost_of(TOKENS, rates) for rates in first]
    assert costs == pytest.approx([float(each.total_price) for each in expected]) and costs[0] != costs[1]


def test_the_meter_loads_no_heavy_package():
    code = "import sys, fleet.gateway.metering; print({'genai_prices', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
