"""Finds the rates of a model in the user's config or in the genai-prices catalogue, and works out a call's cost."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from fleet.metering.calls import CallRecord, ModelUse, Tokens, tokens_of
from fleet.paths import write_atomically

# For each field of `Tokens`, and for `requests`: the dollars for one unit, by the input size above which they apply.
Rates = dict[str, list[tuple[int, float]]]
# The rates of one UTC day, by the second of the day from which they apply. An unknown model's list is empty.
_DayOfRates = list[tuple[int, Rates]]

# Only their vendors can run these models. Any other server that answers under such a name is therefore a proxy.
_CLOSED_MODEL = re.compile(r"(?:^|/|anthropic\.)((?:claude-|gpt-[3-9]|chatgpt-|codex-|o[1-9](?:-|$)|gemini-)[^/]*)$")
_BASE_URL = re.compile(r"^(?:https?://|(?=[^/]+:\d+/))([^/]+)/(?:(?:[\w-]+/)?v\d\w*/)?")
_LOOPBACK = re.compile(r"^(?:127\.0\.0\.1|\[::1\])(?=[:/])")
_DATE_SUFFIX = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")
# A reply may begin with one of these and end with another. Each has the standard price, so one lookup serves all.
_STANDARD_VARIANTS = ("auto", "default", "standard")
_DAY_SECONDS = 86400
_LOOKUP_SECONDS = 20
# Other calls wait for a lookup, so none is tried for this long after one has failed.
_PAUSE_SECONDS = 60
# Budgets take an input token with no known price to cost this many dollars, which is about what a large model's does.
_ASSUMED_RATE = 5e-6


def cost_of(tokens: Tokens, rates: Rates) -> float:
    """Return a call's cost in dollars. Cached tokens that have no rate of their own cost as much as other input."""

    def rate(*names: str) -> float:
        tiers = next((rates[name] for name in names if name in rates), [])
        return next((price for above, price in reversed(tiers) if tokens.input > above or not above), 0)

    cache_write_hour = min(tokens.cache_write_hour, tokens.cache_write)
    return (
        max(0, tokens.input - tokens.cache_read - tokens.cache_write) * rate("input")
        + tokens.cache_read * rate("cache_read", "input")
        + (tokens.cache_write - cache_write_hour) * rate("cache_write", "input")
        + cache_write_hour * rate("cache_write_hour", "cache_write", "input")
        + tokens.output * rate("output")
        + tokens.web_searches * rate("web_searches")
        + rate("requests")
    )


def weight_of(tokens: Tokens) -> float:
    """Return what a call would cost if an input token cost 1, and the other kinds were in their usual ratios to that.

    This lets the known cost of one call stand in for the missing rates of another call to the same model.
    """
    return cost_of(
        tokens, {"input": [(0, 1)], "output": [(0, 5)], "cache_read": [(0, 0.1)], "cache_write": [(0, 1.25)]}
    )


def assumed_cost(tokens: Tokens) -> float:
    """Return what a cost budget is charged for a call whose price nobody knows."""
    return weight_of(tokens) * _ASSUMED_RATE


def closed_model(name: str) -> str:
    """Return a model's name without any provider's prefix if only its vendor can run the model, and otherwise ""."""
    found = _CLOSED_MODEL.search(name.lower())
    return found[1] if found else ""


def is_self_hosted(use: ModelUse) -> bool:
    """Return whether a call has gone to a model on the user's own hardware, to which no vendor's price applies."""
    return use["isLocal"] and not closed_model(use["model"])


def configured_rates(use: ModelUse, configured: Mapping[str, Rates]) -> Rates | None:
    """Return the rates that the config gives for a call, or None.

    A key is a model's name, alone or after `SERVER/` or `PROVIDER/`, and may end with `*`. An exact key wins over a
    pattern, a longer pattern over a shorter one, and a key for one server over a key for all.
    """
    if not configured:
        return None
    model = use["model"]
    models = [model, _DATE_SUFFIX.sub("", model)]
    # A worker writes its own requests, so the name in one must not lower the price of a vendor's model.
    if is_self_hosted(use) or not use["url"]:
        models.append(use["requestedModel"])
    prefixes = [_plain_key(f"{place}/") for place in (urlsplit(use["url"]).netloc, use["provider"]) if place]
    by_key = {_plain_key(key): rates for key, rates in configured.items()}
    patterns = sorted((key[:-1] for key in by_key if key.endswith("*")), key=len, reverse=True)
    for prefix in (*prefixes, ""):
        names = [f"{prefix}{name}".lower() for name in models if name]
        keys = [name for name in names if name in by_key]
        for start in patterns:
            if start.startswith(prefix) and any(name.startswith(start) for name in names):
                keys.append(f"{start}*")
        if keys:
            return by_key[keys[0]]
    return None


def _plain_key(key: str) -> str:
    """Return a key of `prices` in one spelling. People paste a server's base URL, and loopback has several names."""
    if re.fullmatch(r"https?://[^/]+(/|/([\w-]+/)?v\d\w*/?)?", key):  # A URL alone stands for all of its models.
        key = f"{key.rstrip('/')}/*"
    without_url = _BASE_URL.sub(r"\1/", key.lower())
    return _LOOPBACK.sub("localhost", without_url)


def given_cost(record: CallRecord, configured: Mapping[str, Rates]) -> float | None:
    """Return a call's cost by the config, or else as the provider has stated it. Both come before the catalogue."""
    rates = configured_rates(record, configured)
    return record["statedCost"] if rates is None else cost_of(tokens_of(record), rates)


class Catalogue:
    """Looks up rates in genai-prices.

    That package takes 0.4 s and 32 MB to load, so a short-lived process does each lookup. The answers are kept in
    files until the UTC day ends, and all of the user's gateways and daemons share those files.
    """

    def __init__(self, runtime: Path) -> None:
        self._folder = runtime / "agent-fleet-prices"
        self._answers: dict[str, _DayOfRates] = {}
        self._lock = threading.Lock()
        self._paused_until = 0.0

    def knows_at_once(self, use: ModelUse) -> bool:
        """Return whether `rates` can answer from memory."""
        question = _question(use)
        return question is None or question in self._answers

    def rates(self, use: ModelUse) -> Rates | None:
        """Return the rates for a call, or None if the catalogue has none. This may block for about a second."""
        question = _question(use)
        if question is None:
            return None
        if question not in self._answers:
            with self._lock:
                self._find_answer(question)
        applicable = [rates for start, rates in self._answers.get(question, []) if start <= use["at"] % _DAY_SECONDS]
        return applicable[-1] if applicable else None

    def _find_answer(self, question: str) -> None:
        # Another thread may just have found the answer, or failed to.
        if question in self._answers or time.monotonic() < self._paused_until:
            return
        # These imports are late, because a gateway needs them only under a cost budget.
        import hashlib
        import importlib.util
        import subprocess

        package = importlib.util.find_spec("genai_prices")
        try:
            installed_at = Path(package.origin or "").stat().st_mtime if package else 0
            file = self._folder / hashlib.sha256(f"{installed_at} {question}".encode()).hexdigest()[:32]
            if file.exists():
                self._answers[question] = json.loads(file.read_text())
                return
            command = [sys.executable, "-P", str(Path(__file__).with_name("catalogue_lookup.py"))]
            answer = subprocess.check_output(command, input=question, text=True, timeout=_LOOKUP_SECONDS)
            self._answers[question] = json.loads(answer)
            write_atomically(file, answer, sync=False)
            self._delete_old_answers()
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            if question not in self._answers:
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            print(f"cannot look up a price in genai-prices: {error}", file=sys.stderr)

    def _delete_old_answers(self) -> None:
        for file in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if file.stat().st_mtime < time.time() - _DAY_SECONDS:
                    file.unlink()


def _question(use: ModelUse) -> str | None:
    """Return the input of catalogue_lookup.py for a call, or None if the catalogue cannot have a price for the call."""
    url = "" if use["isLocal"] else use["url"]
    vendors_name = closed_model(use["model"])
    if not use["model"] or not (url or vendors_name):
        return None
    question = {
        "url": url,
        "model": use["model"],
        "closedModel": vendors_name,
        "variant": {option: value for option, value in use["variant"].items() if value not in _STANDARD_VARIANTS},
        "midnight": int(use["at"] // _DAY_SECONDS * _DAY_SECONDS),
    }
    return json.dumps(question, sort_keys=True)
