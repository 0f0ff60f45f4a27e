"""Finds the certificate authorities with which the proxy verifies a server."""

from __future__ import annotations

import functools
import os
import ssl

# A Python that was built elsewhere does not know where this distribution keeps its bundle.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def system_bundle() -> str | None:
    """Return the file that holds the system's certificate authorities, or None if there is none."""
    return next(filter(os.path.isfile, (*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile)), None)


@functools.lru_cache(maxsize=8)
def client_context(trusted: str) -> ssl.SSLContext:
    """Return a TLS context that trusts the system's authorities, and also those in the PEM text `trusted`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    if bundle := system_bundle():
        context.load_verify_locations(bundle)
    if trusted:
        context.load_verify_locations(cadata=trusted)
    return context
