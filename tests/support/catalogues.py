"""Reads the providers, with their variables and URLs, from the installed Pi and OpenCode."""

import json
import mmap
import re
from typing import NamedTuple

from tests.support.user import TOOLS

_PACKAGES = TOOLS / "harnesses/node_modules"


class Provider(NamedTuple):
    variables: set[str]
    urls: set[str]


def pi_providers():
    library = _PACKAGES / "@earendil-works/pi-ai/dist"
    key_table = (library / "env-api-keys.js").read_text().partition("const envMap = {")[2].partition("};")[0]
    variables = {name: re.findall(r"\w+", names) for name, names in re.findall(r'([\w-]+)"?: (.*)', key_table)}
    providers = {}
    for file in (library / "providers/data").glob("[!.]*.json"):
        models = [model for of_api in json.loads(file.read_text()).values() for model in of_api.values()]
        urls = {model["baseUrl"] for model in models if model.get("baseUrl")}
        providers[file.stem] = Provider(set(variables.get(file.stem, [])), urls)
    return providers


def opencode_providers():
    """Read the catalogue that is compiled into the program, as minified JavaScript."""
    with (_PACKAGES / "opencode-ai/bin/opencode.exe").open("rb") as file:
        program = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    starts = list(re.finditer(rb'\{id:"([^"]+)",env:(\[[^\]]*\]),npm:', program))
    providers = {}
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        # The program has the catalogue twice, and a catalogue ends with its line.
        end = program.find(b"\n", start.end(), following.start() if following else len(program))
        entry = program[start.end() : end if end > 0 else following.start()]
        urls = {url.decode() for url in re.findall(rb'[{,]api:"([^"]+)"', entry)}
        providers[start[1].decode()] = Provider(set(json.loads(start[2])), urls)
    return providers
