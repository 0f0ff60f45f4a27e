"""Makes the certificate with which the gateway answers one run, and the bundles through which the run trusts it."""

from __future__ import annotations

import contextlib
import datetime
import ipaddress
import os
import re
import ssl
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from fleet.proxy.authorities import system_bundle

# Node adds this file to its own authorities. Every other variable's file replaces the system's.
_EXTRA_VARIABLE = "NODE_EXTRA_CA_CERTS"
_MAIN_VARIABLE = "SSL_CERT_FILE"
_BUNDLE_VARIABLE = re.compile(r"\w*(CA_CERTS|CA_CERTIFICATE|CA_BUNDLE|SSL_CERT_FILE|SSL_CAINFO)|PIP_CERT")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_MAX_BUNDLE_BYTES = 8 * 2**20
# A permanent worker's run has no end, and the certificate is of no use outside the run.
_VALID_DAYS = 3650


class Issued(NamedTuple):
    """Holds, as PEM, a run's certificate authority, and the gateway's private key followed by its certificate."""

    authority: str
    server: str


def issue(hosts: Collection[str]) -> Issued:
    """Make an authority that is limited to these hosts, and sign one certificate for them. Its key is discarded."""
    # This import takes a tenth of a second, which a run without an HTTPS route need not wait for.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    from fleet.credentials.key_usage import ONLY_SIGNS_CERTIFICATES

    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            names.append(x509.DNSName(host.encode("idna").decode()))
    if not any(isinstance(name, x509.DNSName) for name in names):
        names.append(x509.DNSName("invalid"))  # GnuTLS would otherwise hold the common name against the constraint.
    # Only names are constrained, because some TLS libraries refuse an authority with a constraint on addresses.
    domains = [name.value.removeprefix("*.") for name in names if isinstance(name, x509.DNSName)]
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string(f"CN=agent-fleet authority {os.urandom(6).hex()}")
    now = datetime.datetime.now(datetime.UTC)

    def sign(subject: x509.Name, key: ec.EllipticCurvePrivateKey, extensions: Mapping[x509.ExtensionType, bool]) -> str:
        builder = x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=2),
            not_valid_after=now + datetime.timedelta(days=_VALID_DAYS),
        )
        identifiers = {
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()): False,
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()): False,
        }
        for extension, is_critical in (*extensions.items(), *identifiers.items()):
            builder = builder.add_extension(extension, critical=is_critical)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    of_authority = {
        x509.BasicConstraints(ca=True, path_length=0): True,
        ONLY_SIGNS_CERTIFICATES: True,
        x509.NameConstraints(list(map(x509.DNSName, dict.fromkeys(domains))), None): True,
    }
    of_server = {
        x509.BasicConstraints(ca=False, path_length=None): True,
        x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.SERVER_AUTH]): False,
        x509.SubjectAlternativeName(names): False,
    }
    private_key = server_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    certificate = sign(x509.Name.from_rfc4514_string("CN=agent-fleet gateway"), server_key, of_server)
    return Issued(authority=sign(issuer, authority_key, of_authority), server=private_key.decode() + certificate)


def write_bundles(authority: str, env: Mapping[str, str], folder: Path, cwd: Path) -> dict[str, str]:
    """Copy each bundle that a run's variables name, with the run's authority added. Return the changed variables."""
    sources = {_EXTRA_VARIABLE: "", _MAIN_VARIABLE: system_bundle() or ""} | _named_bundles(env)
    copies: dict[str, Path] = {}
    for source in dict.fromkeys(sources.values()):
        copies[source] = folder / f"authorities-{len(copies)}.pem"
        copies[source].write_text("".join(certificates_in(cwd / source)) + authority)
    return {name: str(copies[source]) for name, source in sources.items()}


def own_authorities(env: Mapping[str, str], cwd: Path) -> str:
    """Return, as PEM, the certificate authorities that the user's variables add to those of the system."""
    files = [cwd / value for value in _named_bundles(env).values()]
    for folder in filter(None, env.get("SSL_CERT_DIR", "").split(":")):
        files += sorted((cwd / folder).glob("*.[0-9]"))
    named = dict.fromkeys(each for file in files for each in certificates_in(file))
    of_system = set(certificates_in(Path(system_bundle() or ""))) if named else set()
    return "".join(each for each in named if each not in of_system and _is_valid(each))


def _named_bundles(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if value and _BUNDLE_VARIABLE.fullmatch(name)}


def certificates_in(path: Path) -> list[str]:
    """Return the certificates in a file, and nothing else, since the file may also hold a private key."""
    with contextlib.suppress(OSError):
        if path.is_file():  # Opening a FIFO would hang.
            with path.open("rb") as file:
                found = _CERTIFICATE.findall(file.read(_MAX_BUNDLE_BYTES))
            return [each.decode().replace("\r", "") + "\n" for each in found]
    return []


def _is_valid(certificate: str) -> bool:
    """Return whether OpenSSL can read a certificate. A single damaged one would make it refuse a whole bundle."""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
    except (ssl.SSLError, ValueError):
        return False
    return True
