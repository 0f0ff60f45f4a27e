"""Parses durations, sizes and hosts. For a wrong value, each parser raises a ValueError that says what it expected."""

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
_BYTES = {None: 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_HOST_AND_PORT = re.compile(
    r"(?:\[(?P<ipv6>[\da-f:.]+)\]|(?P<name>(?:\*\.)?[\w-]+(?:\.[\w-]+)*)\.?)(?::(?P<port>[1-9]\d{0,4}))?", re.ASCII
)


def seconds(duration: str | float) -> float:
    """Return the seconds in a time span that is written as systemd.time(7) describes."""
    text = str(duration).strip()
    if text == "infinity":
        return float("inf")
    parts = re.findall(_SPAN, text) if re.fullmatch(f"(?:{_SPAN})+", text) else []
    if not parts or any(unit not in _SECONDS for _, unit in parts) or not any(float(count) for count, _ in parts):
        raise ValueError("expected a duration above 0, such as 90min, 12h or 1d 6h")
    return sum(float(count) * _SECONDS[unit] for count, unit in parts)


def memory_bytes(size: str | int) -> float:
    """Return the bytes in a size such as 512M or 8G, or in a percentage of this machine's memory."""
    text = str(size).strip()
    if text == "infinity":
        return math.inf
    if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(?:i?B)?|(%))?", text):
        number, prefix, percent = found.groups()
        page = os.sysconf("SC_PAGE_SIZE")
        unit = os.sysconf("SC_PHYS_PAGES") * page / 100 if percent else _BYTES[prefix]
        count = float(number) * unit
        if 2**24 <= count < 2**60:
            return int(count) // page * page
    raise ValueError("expected a size of 16M or more, such as 512M, 8G or 50%")


def is_fixed_size(size: object) -> bool:
    """Return whether a valid size is a number of bytes, as opposed to a percentage or `infinity`."""
    text = str(size).strip()
    return text != "infinity" and not text.endswith("%")


def cores(share: str | float) -> float:
    """Return the cores in a CPU limit, which is a number of cores or a percentage of one core."""
    if found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)(%?)", str(share).strip()):
        number, percent = found.groups()
        count = float(number) / 100 if percent else float(number)
        if count >= 0.01:
            return count
    raise ValueError("expected a number of cores, such as 2 or 0.5, or a percentage of one, such as 200%")


def host_and_port(written: str) -> tuple[str, int]:
    """Split HOST or HOST:PORT. The port is 0 where none is written, which means any port."""
    text = written.strip().lower()
    if text.count(":") > 1 and not text.startswith("["):
        text = f"[{text}]"
    found = _HOST_AND_PORT.fullmatch(text)
    port = int(found["port"] or 0) if found else 0
    if not found or port > 65535:
        raise ValueError("expected HOST or HOST:PORT, such as example.org, *.example.org:443 or 127.0.0.1:5432")
    return str(ipaddress.IPv6Address(found["ipv6"])) if found["ipv6"] else found["name"], port
