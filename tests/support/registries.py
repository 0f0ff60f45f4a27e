"""Servers that demand a login: a package registry, a git host, and the user's own proxy that leads to them by name."""

import contextlib
import gzip
import os
import socket
import ssl
import subprocess
import threading
from urllib.parse import unquote

import trustme

from tests.support.servers import Handler, Site

TOKEN = "t0ken-0f-the-user-81c7d2"


class PrivateSite(Site):
    """Serves its pages and the repositories in `git_folder`, but only to a request with one of `logins`.

    With a `name`, it uses HTTPS under that name, and can be reached only through a `Network`.
    """

    def __init__(self, name=None, authority=None):
        tls = None
        if authority:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(name or "127.0.0.1").configure_cert(tls)
        super().__init__(tls=tls)
        self.RequestHandlerClass = _Private
        self.url = f"https://{name}" if name else self.url
        self.logins = {f"Bearer {TOKEN}"}
        self.redirects, self.git_folder = {}, None

    def handle_error(self, *_):
        pass  # A tool hangs up on the connections that it has kept open.

    def logged_in(self):
        """Return the method and the path of each request that had an Authorization header."""
        return [(method, path) for method, path, headers in self.requests if headers["authorization"]]


class _Private(Handler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers))
        sent = self.rfile.read(int(self.headers["content-length"] or 0))
        path = unquote(self.path)
        if server.logins and self.headers["authorization"] not in server.logins:
            challenge = {"WWW-Authenticate": 'Basic realm="private"'}
            return self._reply(401, challenge, f"bad login: {self.headers['authorization']}".encode())
        if path in server.redirects:
            return self._reply(302, {"Location": server.redirects[path]})
        if server.git_folder and path not in server.pages:
            return self._run_git(gzip.decompress(sent) if self.headers["content-encoding"] == "gzip" else sent)
        kind = "text/html" if "/simple/" in path and path.endswith("/") else "application/json"
        headers = {"Content-Type": kind, "Set-Cookie": "session=of-the-user"}
        is_found = path in server.pages or self.command in ("POST", "PUT")
        return self._reply(200 if is_found else 404, headers, server.pages.get(path, b"{}"))

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    def _run_git(self, sent):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.server.git_folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",  # With a user, the server takes a push.
            "PATH_INFO": unquote(path),
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["content-type"] or "",
            "GIT_PROTOCOL": self.headers["git-protocol"] or "",
        }
        answer = subprocess.run(["git", "http-backend"], env=env, input=sent, capture_output=True).stdout
        head, _, body = answer.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._reply(int(headers.pop("Status", "200")[:3]), headers, body)

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)


class Network(Site):
    """Stands in for the internet, as the user's own proxy. It tunnels each name in `ports` to a port on loopback."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _Tunnel
        self.authority, self.ports = trustme.CA(), {}
        self._sites = contextlib.ExitStack()

    def __exit__(self, *_):
        self._sites.close()
        super().__exit__()

    def site(self, name):
        """Start a `PrivateSite` under a name."""
        site = self._sites.enter_context(PrivateSite(name, self.authority))
        self.ports[name] = site.port
        return site

    def connect(self, user, *, trusts=True):
        """Give a user this proxy, and return the file of its authority. With `trusts`, a variable names the file."""
        file = user.write("authority.pem", self.authority.cert_pem.bytes().decode())
        user.env |= {"HTTPS_PROXY": self.url, **({"SSL_CERT_FILE": str(file)} if trusts else {})}
        return file


class _Tunnel(Handler):
    def do_CONNECT(self):
        self.close_connection = True
        self.server.requests.append((self.command, self.path, self.headers))
        port = self.server.ports.get(self.path.partition(":")[0])
        self.send_response(200 if port else 502)
        self.end_headers()
        if port:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=_copy, args=(server, self.connection), daemon=True).start()
                _copy(self.connection, server)


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def search_for(*secrets):
    """Return a shell command that fails if a secret is in a sandbox's variables, its own files or its processes."""
    # Each secret is split, so that the command itself does not hold it.
    patterns = " ".join(f"-e '{secret[:4]}''{secret[4:]}'" for secret in secrets)
    places = '"$HOME/" "$HOME/../harness/" "$AGENT_FLEET_CACHE" . /tmp "$(dirname "$(readlink ~/.profile)")/.."'
    return f"! {{ env; cat /proc/[0-9]*/environ; grep -RshaF {patterns} {places}; }} 2>/dev/null | grep -aF {patterns}"
