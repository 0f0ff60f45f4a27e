"""Makes the certificates with which Nomad's server, its clients and the daemon recognise each other.

The certificates never expire. An expiry would stop an unattended fleet, and it would protect nothing: the server
listens only on the home's loopback, so a host reaches it only while the home keeps a link to that host open.
"""

from __future__ import annotations

import datetime
import ipaddress
import os
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from fleet.credentials.key_usage import ONLY_SIGNS_CERTIFICATES

# Nomad takes a peer's role from the name in its certificate.
Role = Literal["server", "client", "cli"]

# The start is early enough for a host whose clock has not been set. RFC 5280 defines the end as "no expiry".
_VALID_FROM = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_VALID_UNTIL = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)


def new_authority() -> str:
    """Return, as PEM, the certificate of a new certificate authority followed by its private key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=agent-fleet Nomad authority {os.urandom(6).hex()}")
    builder = _builder(name, key, issuer=name)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    builder = builder.add_extension(ONLY_SIGNS_CERTIFICATES, critical=True)
    return _as_pem(key, builder.sign(key, hashes.SHA256()))


def certificate_of(identity: str) -> str:
    """Return only the certificate from a PEM text that also holds its private key."""
    return x509.load_pem_x509_certificate(identity.encode()).public_bytes(serialization.Encoding.PEM).decode()


def issue(authority: str, role: Role) -> str:
    """Return, as PEM, a certificate for one role that the authority has signed, followed by its new private key."""
    authority_key = serialization.load_pem_private_key(authority.encode(), password=None)
    assert isinstance(authority_key, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    name = f"{role}.global.nomad"
    names: list[x509.GeneralName] = [x509.DNSName(name)]
    if role == "server":
        names.append(x509.IPAddress(ipaddress.ip_address("127.0.0.1")))
    usages = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if role != "cli":
        usages.append(ExtendedKeyUsageOID.SERVER_AUTH)
    issuer = x509.load_pem_x509_certificate(authority.encode()).subject
    builder = _builder(x509.Name.from_rfc4514_string(f"CN={name}"), key, issuer=issuer)
    builder = builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
    for extension in (
        x509.SubjectAlternativeName(names),
        x509.ExtendedKeyUsage(usages),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
    ):
        builder = builder.add_extension(extension, critical=False)
    return _as_pem(key, builder.sign(authority_key, hashes.SHA256()))


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, issuer: x509.Name) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=_VALID_FROM,
        not_valid_after=_VALID_UNTIL,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _as_pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    pem = serialization.Encoding.PEM
    private_key = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (certificate.public_bytes(pem) + private_key).decode()  # Nomad reads the first block as a certificate.
