"""Values that people write as text. Each function raises a ValueError that says what it expected."""

from __future__ import annotations

import ipaddress
import math
import os
import re

_UNITS = {
    "us usec": 1e-6,
    "ms msec": 1e-3,
    " s sec second seconds": 1,
    "m min minute minutes": 60,
    "h hr hour hours": 3600,
    "d day days": 86400,
    "w week weeks": 604800,
    "M month months": 2629800,
    "y year years": 31557600,
}
_SECONDS = {name: seconds for names, seconds in _UNITS.items() for name in names.split(" ")}
_SPAN = r"\s*(\d+(?:\.\d+)?)(?![\d.])\s*([a-zA-Z]*)"


def seconds(duration: str | float) -> float:
    """A time span as systemd writes one: see systemd.time(7)."""
    text = str(duration).strip()
    if text == "infinity":
        return float("inf")
    parts = re.findall(_SPAN, text) if re.fullmatch(f"(?:{_SPAN})+", text) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts) or not any(float(count) for count, _ in parts):
        raise ValueError("expected a duration above 0, such as 90min, 12h or 1d 6h")
    return sum(float(count) * _SECONDS[unit] for count, unit in parts)


def memory_bytes(size: str | int) -> float:
    """Bytes, a size such as 512M or 8G, or a share of this machine's memory."""
    text = str(size).strip()
    if text == "infinity":
        return math.inf
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(?:i?B)?|(%))?", text):
        page = os.sysconf("SC_PAGE_SIZE")
        unit = os.sysconf("SC_PHYS_PAGES") * page / 100 if found[3] else 1024 ** " KMGT".index(found[2] or " ")
        if 2**24 <= (count := float(found[1]) * unit) < 2**60:
            return int(count) // page * page
    raise ValueError("expected a size of 16M or more, such as 512M, 8G or 50%")


def cores(share: str | float) -> float:
    """A number of cores, or a percentage of one."""
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)(%?)", str(share).strip())
    if not found or (count := float(found[1]) / (100 if found[2] else 1)) < 0.01:
        raise ValueError("expected a number of cores, such as 2 or 0.5, or a percentage of one, such as 200%")
    return count


def host_and_port(written: str) -> tuple[str, int]:
    """The port is 0 where none is written, which means any."""
    text = written.strip().lower()
    text = f"[{text}]" if text.count(":") > 1 and not text.startswith("[") else text
    found = re.fullmatch(r"(?:\[([\da-f:.]+)\]|((?:\*\.)?[\w-]+(?:\.[\w-]+)*)\.?)(?::([1-9]\d{0,4}))?", text, re.ASCII)
    if not found or int(found[3] or 0) > 65535:
        raise ValueError("expected HOST or HOST:PORT, such as example.org, *.example.org:443 or 127.0.0.1:5432")
    return str(ipaddress.IPv6Address(found[1])) if found[1] else found[2], int(found[3] or 0)
