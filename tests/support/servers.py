"""Web servers of the test's own: a plain one that notes its requests, and package registries made of it."""

import base64
import hashlib
import io
import json
import re
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(ThreadingHTTPServer):
    """Serves `pages`, and answers any other path with what it was sent. It takes a tunnel as a proxy does."""

    def __init__(self, address="127.0.0.1", tls=None):
        super().__init__((address, 0), Handler)
        self.port, self.url = self.server_port, f"{'https' if tls else 'http'}://{address}:{self.server_port}"
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.pages, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def downloads(self):
        return [path for _, path, _ in self.requests if path.endswith((".whl", ".tgz", "/download"))]

    def add_wheels(self, folder):
        for wheel in folder.glob("*.whl"):
            index = f"/simple/{wheel.name.partition('-')[0].replace('_', '-').lower()}/"
            self.pages[f"/{wheel.name}"] = wheel.read_bytes()
            self.pages[index] = f'<a href="/{wheel.name}">{wheel.name}</a>'.encode()

    def add_npm_package(self, name, source):
        manifest = {"name": name, "version": "1.0.0"}
        packed = archive({"package/package.json": json.dumps(manifest), "package/index.js": source})
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        version = {**manifest, "dist": {"tarball": f"{self.url}/{name}/-/{name}-1.0.0.tgz", "integrity": integrity}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        self.pages[f"/{name}/-/{name}-1.0.0.tgz"] = packed
        self.pages[f"/{name}"] = json.dumps({**listing, "time": {"1.0.0": "2020-01-01T00:00:00Z"}}).encode()

    def add_crate(self, name, source):
        manifest = f'[package]\nname = "{name}"\nversion = "1.0.0"\n'
        packed = archive({f"{name}-1.0.0/Cargo.toml": manifest, f"{name}-1.0.0/src/lib.rs": source})
        entry = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(packed).hexdigest()}
        self.pages["/index/config.json"] = json.dumps({"dl": f"{self.url}/crates"}).encode()
        self.pages[f"/index/{name[:2]}/{name[2:4]}/{name}"] = json.dumps(entry).encode()
        self.pages[f"/crates/{name}/1.0.0/download"] = packed


def archive(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.requests.append((self.command, self.path, self.headers))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        sent = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"] and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            sent += chunk
        body = self.server.pages.get(self.path, b"got " + sent)
        self.send_response(404 if self.server.pages and self.path not in self.server.pages else 200)
        self.send_header("content-type", "text/html" if re.match("/simple|/page", self.path) else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        # Whatever the request asks, as a lax proxy might.
        self.close_connection = False

    do_HEAD = do_POST = do_GET
