"""Defines the types of the config's values, with the checks that give each wrong value a clear message."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fleet.config import values

TIERS = ("flash", "pro", "max")
MODES = ("direct", "pr_auto_merge", "pr_review", "pr_submit", "artifact_only", "none")
# These landing modes change no branch or remote of the user's, so they need no trust or permission.
HARMLESS_MODES = ("artifact_only", "none")


def _valid_for(parse: Callable[[Any], object]) -> AfterValidator:
    """Make a validator that accepts what `parse` accepts, and keeps the value as it was written."""

    def check(value: Any) -> Any:
        if value is not None:
            parse(value)
        return value

    return AfterValidator(check)


def as_assignments(variables: Any) -> Any:
    """Return variables that are given as a mapping as a list of NAME=VALUE."""
    return [f"{name}={value}" for name, value in variables.items()] if isinstance(variables, dict) else variables


def check_named(role: dict[str, Any]) -> dict[str, Any]:
    """Refuse an inline role that has no name."""
    if not isinstance(role.get("name"), str):
        raise ValueError("a role here needs a name")
    return role


def check_url(url: str) -> str:
    """Refuse text that is not an HTTP or HTTPS URL."""
    if not re.fullmatch(r"https?://[^/\s]\S*", url):
        raise ValueError("expected a URL that starts with http:// or https://")
    return url


def check_fixed_size(size: object) -> object:
    """Refuse a size that is unlimited, or that depends on the memory of the machine."""
    if size is not None and not values.is_fixed_size(size):
        raise ValueError("expected a fixed size, such as 512M or 2G")
    return size


def check_pattern(pattern: str) -> str:
    """Refuse a pattern for models that is neither a name nor a prefix with one `*`."""
    if not re.fullmatch(r"[^*?\[\]]+\*?", pattern):
        raise ValueError("expected a model's exact name, or a prefix and one trailing *")
    return pattern


def split_mode(written: str) -> tuple[str, bool]:
    """Return the landing mode in its standard spelling, and whether it has the suffix `,recorded`."""
    mode = written.replace(" ", "").replace("-", "_").lower()
    return mode.removesuffix(",recorded"), mode.endswith(",recorded")


def _check_mode(written: str) -> str:
    if split_mode(written)[0] not in MODES:
        raise ValueError(f"expected one of {', '.join(MODES)}, with or without `,recorded`")
    return written


def is_branch_name(name: str) -> bool:
    """Say whether git takes this as the name of a branch, and could not mistake it for another kind of ref."""
    forbidden = r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[/.]$|^refs/"
    return name not in ("", "@", "HEAD") and len(name) <= 200 and not re.search(forbidden, name)


def check_branch_template(template: str) -> str:
    """Refuse a template for branch names that has an unknown placeholder, or that git would not take."""
    example = re.sub(r"\{(id|task|title|user)\}", "x", template)
    if "{" in example or "}" in example:
        raise ValueError("expected only the placeholders {id}, {task}, {title} and {user}")
    if not is_branch_name(example):
        raise ValueError("expected a valid name for a branch, such as feature/{id}")
    if "{id}" not in template and "{task}" not in template:
        raise ValueError("expected {id} or {task} in the name, so that each piece of work has a branch of its own")
    return template


def check_inside(pattern: str) -> str:
    """Refuse a `copy` pattern that could lead out of the project."""
    if (
        not pattern.strip("./")
        or pattern.startswith(("/", "~"))
        or re.search(r"(^|/)\.\.(/|$)|[^/]\*\*|\*\*[^/]", pattern)
    ):
        raise ValueError("expected a path or a glob inside the repository, such as .env")
    return pattern


def check_header(text: str) -> str:
    """Refuse a header that lacks its name or its value."""
    name, _, value = text.partition(":")
    if not name.strip() or not value.strip():
        raise ValueError('write a header with its value, such as "Helicone-Target-URL: https://api.example.com"')
    return text


def check_call(call: str) -> str:
    """Refuse an entry of `gateway.allowCalls` that is not a method and a path."""
    if not re.fullmatch(r"(GET|HEAD|POST|PUT|PATCH|DELETE) /[^\s?#]*", call):
        raise ValueError("expected a method and a path without a query, such as POST /v1/embeddings")
    return call


def check_source_url(url: str) -> str:
    """Refuse a registry's or a repository's URL that has a login, a query or a path with dots."""
    found = re.fullmatch(r"https?://([^/@*]+)(/[!-~]*)?", url)
    if not found or re.search(r"[?#;\\]|/\.\.?(/|$)", url):
        raise ValueError("expected a URL such as https://example.org/team/name, without a login or a query")
    values.host_and_port(found[1])
    return url


def as_source(given: Any) -> Any:
    """Return a source that is given as a plain URL as a mapping."""
    return {"url": given} if isinstance(given, str) else given


def as_list(given: Any) -> Any:
    """Return a single string as a list of one."""
    return [given] if isinstance(given, str) else given


Mode = Annotated[str, AfterValidator(_check_mode)]
Allowance = Literal["conflict-markers", "large", "nested-repositories", "packages", "secrets"]
Strategy = Literal["squash", "rebase", "merge"]
Commands = Annotated[list[str], BeforeValidator(as_list)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Duration = Annotated[Any, _valid_for(values.seconds)]
Size = Annotated[Any, _valid_for(values.memory_bytes)]
Cores = Annotated[Any, _valid_for(values.cores)]
Host = Annotated[str, _valid_for(values.host_and_port)]
FullPath = Annotated[str, Field(pattern=r"^~?/[^\x00]*$")]
Variable = Annotated[str, Field(pattern=r"^[^=\x00]+$")]
Count = Annotated[int, Field(ge=1)]
Effort = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
