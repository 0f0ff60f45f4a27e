"""A real git server over HTTPS, with a certificate from an authority of its own."""

import os
import ssl
import subprocess

import trustme

from tests.support.servers import Handler, Site


class GitServer(Site):
    """Serves the repositories in a folder through `git http-backend`."""

    def __init__(self, folder, address="127.0.0.1"):
        self.authority, self.folder = trustme.CA(), folder
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert(address).configure_cert(tls)
        super().__init__(address, tls)
        self.RequestHandlerClass = _Backend

    @property
    def certificate(self):
        return self.authority.cert_pem.bytes().decode()


class _Backend(Handler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers["content-type"] or "",
            "GIT_PROTOCOL": self.headers["git-protocol"] or "",
        }
        sent = self.rfile.read(int(self.headers["content-length"] or 0))
        answer = subprocess.run(["git", "http-backend"], env=env, input=sent, capture_output=True).stdout
        head, _, body = answer.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET
