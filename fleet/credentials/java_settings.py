"""Removes the credentials from Maven's and Gradle's settings, and points those settings at a worker's proxy."""

from __future__ import annotations

import re
from xml.etree import ElementTree

_URL_LOGIN = re.compile(r"""(?<=://)[^\s/@"'$<]+@""")
_SECRET_NAME = re.compile(r"key(?!store$)|token|secret|pass|pwd|credential|auth|cookie|hook|dsn|\bpat\b", re.I)
_REFERENCE = re.compile(r"(\w+ )?\$\{[\w.]+\}")
# A property may have any name, so one that is not known to be harmless is kept only if its value is.
_KNOWN_PROPERTY = re.compile(
    r"(org\.gradle(?!\.project)|kotlin|android|maven|project\.build)\.|systemProp\..*(proxy|trustStore)", re.I
)
_HARMLESS_VALUE = re.compile(r"true|false|\d{1,5}(\.\d+)*|(https?|file)://[^\s?]+|/[\w.-]+/[\w./-]*|")
_SECRET_OPTION = re.compile(r"-D[\w.]*(key|token|secret|pass)[\w.]*=\S+", re.I)
_PROPERTY = re.compile(r"\s*([^\s=:#!][^\s=:]*)\s*[=:]?\s*(.*?)\s*")
_LOGIN_BLOCK = re.compile(r"\b(credentials|authentication)\b\s*(\([^()]*\))?\s*\{(?:[^{}]|\{[^{}]*\})*\}")
_LITERAL_SECRET = re.compile(
    r"""(key|token|secret|pass|pwd)\w*["']?\s*[=:,(]?\s*["'][^"'$]+["']|["'](Bearer|Basic) [^"'$]{8}""", re.I
)


def maven_settings(text: str, proxy_port: int | None = None) -> str:
    """Return a settings.xml or toolchains.xml without its logins and its local repository.

    With `proxy_port`, that port on the loopback takes the place of the user's proxies. Raise `ValueError` if the text
    is not XML.
    """
    try:
        root = ElementTree.fromstring(text.lstrip() or "<settings/>")  # Comments are dropped, with any old passwords.
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid XML ({error})") from None
    root.attrib.clear()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.text = element.text and _without_url_logins(element.text)
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if _may_stay(parent, child)]
    if proxy_port and root.tag == "settings":
        root[:] = [child for child in root if child.tag != "proxies"]
        proxies = ElementTree.SubElement(root, "proxies")
        for protocol in ("https", "http"):
            proxy = ElementTree.SubElement(proxies, "proxy")
            values = {"id": f"agent-fleet-{protocol}", "protocol": protocol, "host": "127.0.0.1", "port": proxy_port}
            for name, value in {**values, "nonProxyHosts": "localhost|127.0.0.1"}.items():
                ElementTree.SubElement(proxy, name).text = str(value)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def has_login(text: str) -> bool:
    """Return whether a settings.xml has a login outside its comments. The file that Maven comes with has none."""
    active = re.sub(r"<!--.*?-->", "", text, flags=re.S)
    return _without_url_logins(active) != active or bool(re.search(r"<(server|password|properties)>", active))


def gradle_properties(text: str, proxy_port: int | None = None) -> str:
    """Return the harmless lines of a gradle.properties. With `proxy_port`, that port takes the place of any proxy."""
    joined = re.sub(r"\\\r?\n\s*", "", _without_url_logins(text))
    matches = filter(None, map(_PROPERTY.fullmatch, joined.splitlines()))
    kept = {each[1]: _SECRET_OPTION.sub("", each[2]) for each in matches if _is_harmless(each[1], each[2])}
    if proxy_port:
        kept = {name: value for name, value in kept.items() if "proxy" not in name.lower()}
        for protocol in ("http", "https"):
            kept |= {
                f"systemProp.{protocol}.proxyHost": "127.0.0.1",
                f"systemProp.{protocol}.proxyPort": str(proxy_port),
            }
    return "".join(f"{name}={value}\n" for name, value in kept.items())


def gradle_script(text: str, _proxy_port: int | None = None) -> str:
    """Return an init script without its logins. Raise `ValueError` if it has a secret that cannot be taken out."""
    without_logins = _LOGIN_BLOCK.sub("", _without_url_logins(text))
    if _LITERAL_SECRET.search(without_logins):
        raise ValueError("it seems to hold a credential outside a `credentials { }` block")
    return without_logins


def _without_url_logins(text: str) -> str:
    return _URL_LOGIN.sub("", text)


def _may_stay(parent: ElementTree.Element, child: ElementTree.Element) -> bool:
    value = (child.text or "").strip()
    if child.tag == "server":
        # A login that only names variables holds no secret itself, and works once those are passed with --env.
        values = [(each.text or "").strip() for each in child.iter() if each.tag not in ("id", "username", "name")]
        return all(_REFERENCE.fullmatch(each) or re.fullmatch(r"true|false|\d{0,6}", each) for each in values)
    if parent.tag == "proxy":
        return child.tag not in ("username", "password")
    if parent.tag == "properties":
        return _REFERENCE.fullmatch(value) is not None or _is_harmless(child.tag, value)
    return child.tag != "localRepository"


def _is_harmless(name: str, value: str) -> bool:
    if _SECRET_NAME.search(name) or name.lower().endswith("user"):
        return False
    return bool(_KNOWN_PROPERTY.match(name) or _HARMLESS_VALUE.fullmatch(value.replace("\\:", ":")))
