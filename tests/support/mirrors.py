"""Fills a `Site` with real packages, so that it serves as a mirror of npm's or Go's registry."""

import base64
import hashlib
import io
import json
import tarfile
import zipfile
from pathlib import Path

GO_SOURCES = Path("/usr/share/gocode/src")


def add_npm_tarballs(site, folder):
    tarballs = list(folder.glob("*.tgz"))
    assert tarballs, f"{folder} is empty: run scripts/install-tools --full"
    for tarball in tarballs:
        with tarfile.open(tarball) as tar:
            manifest = json.load(tar.extractfile("package/package.json"))
        name, version, packed = manifest["name"], manifest["version"], tarball.read_bytes()
        path = f"/{name}/-/{tarball.name}"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        dist = {"tarball": site.url + path, "integrity": integrity, "shasum": hashlib.sha1(packed).hexdigest()}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: {**manifest, "dist": dist}}}
        site.pages[path] = packed
        site.pages[f"/{name}"] = json.dumps({**listing, "time": {version: "2020-01-01T00:00:00Z"}}).encode()


def add_go_module(site, module, version):
    """Serve the source that Debian has installed of a module."""
    source = GO_SOURCES / module
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path in filter(Path.is_file, source.rglob("*")):
            archive.writestr(f"{module}@{version}/{path.relative_to(source)}", path.read_bytes())
    site.pages[f"/{module}/@v/list"] = version.encode()
    site.pages[f"/{module}/@v/{version}.info"] = json.dumps({"Version": version}).encode()
    site.pages[f"/{module}/@v/{version}.mod"] = (source / "go.mod").read_bytes()
    site.pages[f"/{module}/@v/{version}.zip"] = packed.getvalue()
