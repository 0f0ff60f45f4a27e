"""Sets up the package managers and git in a sandbox, so that they use the gateway and trust its certificate."""

from __future__ import annotations

import contextlib
import hashlib
import re
import shutil
import ssl
import struct
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import yaml

from fleet.runner.local import gateway_certificates
from fleet.runner.local.registries.routes import Served, Source
from fleet.runner.local.registries.user_settings import DUMMY_TOKEN, tables_in
from fleet.runner.local.run_inputs import RunInputs
from fleet.sandbox import git_settings
from fleet.sandbox.git_settings import Setting
from fleet.wire_types import Plan

# Each of these tools ignores SSL_CERT_FILE, in some builds or in all.
_BUNDLE_VARIABLES = ("CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE")
_GIT_CONFIG = ".gitconfig-of-user"
# A trust store holds no secret, so Java's own default password will do.
_STORE_PASSWORD = "changeit"


def configure(inputs: RunInputs, plan: Plan, served: Served) -> None:
    """Change the shim's plan for the served sources. Call this after the plan has been connected to the gateway."""
    if not served.sources:
        return
    env, home = plan["env"], inputs.folders.files / "home"
    is_open = inputs.launch.network == "open"
    for scheme in {urlsplit(source.url).scheme for source in served.sources}:
        # Yarn 2 and later reads no proxy variable but its own.
        env.setdefault(f"YARN_{scheme.upper()}_PROXY", inputs.gateway_address.proxy_url)
    _give_yarn_dummy_tokens(plan, served.sources, str(home / ".yarnrc.yml"))
    may_be_for_maven = any(source.kind in ("maven", "listed") for source in served.sources)
    if is_open and may_be_for_maven:
        _send_maven_to_gateway(inputs, plan)
    if any(source.url.startswith("https:") for source in served.sources):
        certificates = _trusted_certificates(plan, served, home)
        bundle = inputs.folders.runtime_dir / "package-authorities.pem"
        bundle.write_text("".join(certificates))
        overridden = [name for name in served.authorities if name.isidentifier()]
        env |= dict.fromkeys([*_BUNDLE_VARIABLES, *overridden], str(bundle))
        if (may_be_for_maven or not is_open) and (env.get("JAVA_HOME") or shutil.which("java", path=env["PATH"])):
            _give_java_trust_store(env, certificates, inputs.folders.runtime_dir / "package-authorities.jks")
    if "SSH_AUTH_SOCK" not in env:
        rewrites = [each for source in served.sources if source.kind == "git" for each in _ssh_rewrites(source)]
        plan["files"][str(home / _GIT_CONFIG)] += git_settings.as_file(rewrites)


def _trusted_certificates(plan: Plan, served: Served, home: Path) -> list[str]:
    """Return the run's own authority, and every certificate that the overridden settings would have trusted."""
    named = [plan["env"].get(name) for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", *_BUNDLE_VARIABLES)]
    named += re.findall(r'sslcainfo = "(/[^"\\]+)"', plan["files"][str(home / _GIT_CONFIG)])
    files = dict.fromkeys([*map(Path, filter(None, named)), *served.authorities.values()])
    certificates = [each for file in files for each in gateway_certificates.certificates_in(file)]
    of_git = [text for name, text in plan["files"].items() if name.startswith(f"{home}/.git-authorities/")]
    return list(dict.fromkeys([*certificates, *of_git]))


def _give_yarn_dummy_tokens(plan: Plan, sources: list[Source], file: str) -> None:
    """Put a dummy for each token into the worker's .yarnrc.yml, since `npmAlwaysAuth` makes Yarn insist on one."""
    urls = [source.url for source in sources if source.kind in ("npm", "listed")]
    if not urls or file not in plan["files"]:
        return
    with contextlib.suppress(yaml.YAMLError):
        settings = yaml.safe_load(plan["files"][file]) or {}
        if not isinstance(settings, dict):
            return
        # Yarn refuses a table that has lost its only line, which held the token.
        settings |= {name: tables_in(settings.get(name)) for name in ("npmRegistries", "npmScopes")}
        for url in urls:
            spellings = (url, f"{url}/", url.partition(":")[2], f"{url.partition(':')[2]}/")
            name = next(filter(settings["npmRegistries"].__contains__, spellings), url)
            settings["npmRegistries"].setdefault(name, {}).setdefault("npmAuthToken", DUMMY_TOKEN)
        plan["files"][file] = yaml.safe_dump(settings)


def _ssh_rewrites(repository: Source) -> Iterator[Setting]:
    """Yield the settings with which git fetches a listed repository over HTTPS, when a project names it by SSH."""
    url = repository.url.partition("*")[0]
    parts = urlsplit(url)
    for prefix in (f"git@{parts.hostname}:", f"ssh://git@{parts.hostname}/", f"git+ssh://git@{parts.hostname}/"):
        yield Setting(f"url.{url}.insteadOf", prefix + parts.path.lstrip("/"))


def _send_maven_to_gateway(inputs: RunInputs, plan: Plan) -> None:
    """Name the gateway as the proxy in the worker's settings.xml, since Java ignores the proxy variables."""
    file = inputs.folders.files / "home/.m2/settings.xml"
    root = ElementTree.fromstring(plan["files"].get(str(file), "<settings/>"))
    if root.find("proxies/proxy") is not None:
        return  # The gateway would not know of the user's own proxy there.
    root[:] = [child for child in root if child.tag != "proxies"]
    proxies, address = ElementTree.SubElement(root, "proxies"), inputs.gateway_address
    for protocol in ("https", "http"):
        proxy = ElementTree.SubElement(proxies, "proxy")
        values = {"id": f"agent-fleet-{protocol}", "protocol": protocol, "host": "127.0.0.1", "port": address.port}
        for name, value in {**values, "username": "fleet", "password": address.password}.items():
            ElementTree.SubElement(proxy, name).text = str(value)
    plan["files"][str(file)] = ElementTree.tostring(root, encoding="unicode") + "\n"
    home = str(inputs.folders.home)
    if not any(root == home and name in (".m2", ".m2/settings.xml") for root, name, _ in plan["links"]):
        plan["links"].append([home, ".m2/settings.xml", str(file)])


def _give_java_trust_store(env: dict[str, str], certificates: list[str], file: Path) -> None:
    """Write the certificates in Java's JKS format, and have Maven and Gradle use that file."""
    header = "-----BEGIN CERTIFICATE-----"
    single = [header + each for each in "".join(certificates).split(header)[1:]]
    entries = []
    for number, certificate in enumerate(single):
        alias, encoded = b"authority-%d" % number, ssl.PEM_cert_to_DER_cert(certificate.strip())
        # An entry has its kind, its alias, a date, the certificate's type and the certificate.
        layout = f">IH{len(alias)}sQH5sI"
        entries.append(struct.pack(layout, 2, len(alias), alias, 0, 5, b"X.509", len(encoded)) + encoded)
    store = struct.pack(">III", 0xFEEDFEED, 2, len(entries)) + b"".join(entries)
    checked = _STORE_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + store  # The format prescribes these words.
    file.write_bytes(store + hashlib.sha1(checked, usedforsecurity=False).digest())
    options = f"-Djavax.net.ssl.trustStore={file} -Djavax.net.ssl.trustStorePassword={_STORE_PASSWORD}"
    for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
        env[name] = f"{options} {env.get(name, '')}".rstrip()
