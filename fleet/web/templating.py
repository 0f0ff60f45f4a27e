"""Renders the templates. Every value is escaped, so a worker's text is never HTML, and its Markdown can hold none."""

from __future__ import annotations

import time
from pathlib import Path, PurePosixPath
from urllib.parse import urlencode

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from fleet.display import render_workers, text
from fleet.results.times import duration
from fleet.wire import Json

# A longer text is shown as it is, since parsing it could take long.
_MARKDOWN_CHARS = 50_000
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


class _SafeMarkdown(MarkdownIt):
    """Parses Markdown without HTML and without images, and makes a link only of a web address."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False, "breaks": True})
        self.enable(["table", "strikethrough"]).disable(["image", "reference"])  # A reference's line is never shown.

    def validateLink(self, url: str) -> bool:
        """Return whether a link's address may be followed."""
        return _is_web_address(url)


_MARKDOWN = _SafeMarkdown()


def _is_web_address(url: str | None) -> bool:
    return (url or "").lower().startswith(("https://", "http://"))


def _markdown(source: str | None) -> Markup:
    source = text.harmless(source or "")
    if len(source) > _MARKDOWN_CHARS:
        return Markup("<pre>{}</pre>").format(source)
    return Markup(_MARKDOWN.render(source))


def _link(page: str, **query: object) -> str:
    """Return the address of a page or of a part, with the query's values that are set."""
    given = urlencode({key: value for key, value in query.items() if value}, errors="replace")
    return f"{page}?{given}" if given else page


def _dollars(amount: float) -> str:
    return f"${amount:,.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def _cost(usage: Json) -> str:
    """Return a usage's cost. An unknown price is never shown as zero."""
    if usage["costUsd"] is None:
        return "cost unknown" if usage["inputTokens"] or usage["outputTokens"] else "nothing used"
    return _dollars(usage["costUsd"]) + (" + unknown" if usage.get("unpricedTokens") else "")


def _short_number(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{suffix}"
    return f"{number:.0f}"


def _ago(timestamp: str) -> str:
    return duration(max(0, time.time() - text.seconds_of(timestamp)))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["link"] = _link
_TEMPLATES.tests["web_address"] = _is_web_address
_TEMPLATES.filters |= {
    "activity": render_workers.activity,
    "ago": _ago,
    "cost": _cost,
    "counted": text.counted,
    "dollars": _dollars,
    "duration": duration,
    "folder_name": lambda path: PurePosixPath(path).name or path,
    "harmless": text.harmless,
    "image_type": lambda name: _IMAGE_TYPES.get(PurePosixPath(name).suffix.lower()),
    "markdown": _markdown,
    "one_line": text.one_line,
    "short_number": _short_number,
    "short_path": text.short_path,
    "tokens": lambda usage: _short_number(usage["inputTokens"] + usage["outputTokens"]),
}


def render(name: str, values: Json) -> bytes:
    """Return the HTML that a template makes of some values, as UTF-8."""
    return _TEMPLATES.get_template(f"{name}.html").render(values).encode(errors="replace")
