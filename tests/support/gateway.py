"""Runs the real gateway process without systemd, and hands it listeners as a shim does."""

import base64
import contextlib
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fleet.gateway import files
from fleet.metering.allowances import ledger_folder
from fleet.paths import FleetPaths, write_atomically
from fleet.runner.local.gateway_address import GatewayAddress
from fleet.runner.local.gateway_certificates import issue
from fleet.sandbox import network
from fleet.wire import encode
from tests.support.user import main_process, systemctl

KEY = "sk-the-real-key-0123456789"
PLACEHOLDER = "sk-placeholder-0123456789"
RULES = [
    {"methods": ["POST"], "path": "/v1/messages", "api": "anthropic"},
    {"methods": ["GET", "POST"], "path": "/v1/responses", "api": "responses", "websocket": True},
    {"methods": ["GET"], "path": "/v1/models/*"},
]


def gateway_units(user, kind="service"):
    """Return the names of a fleet's active gateway units of one kind."""
    listed = systemctl("list-units", "--plain", "--no-legend", f"{user.paths.name}-gateway-*.{kind}")
    return [line.split()[0] for line in listed.splitlines()]


def gateway_process(user):
    """Return the process of a fleet's only gateway."""
    [unit] = gateway_units(user)
    return main_process(unit)


def route_to(provider, **changes):
    """Return a route that swaps `PLACEHOLDER` for `KEY` on the way to a `Provider`."""
    return {
        "scheme": provider.scheme,
        "host": provider.host,
        "port": provider.server_port,
        "provider": "anthropic",
        "rules": RULES,
        "placeholder": PLACEHOLDER,
        "headers": {"x-api-key": "", "authorization": "Bearer "},
        "credential": {"kind": "value", "value": KEY},
        "isLocal": False,
        "budgetStatus": 402,
    } | changes


def message_events(tokens_in, tokens_out):
    """Return the server-sent events of one reply of Anthropic's API."""
    start = {"model": "a-model", "usage": {"input_tokens": tokens_in, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "hello"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": tokens_out}},
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


class Provider(ThreadingHTTPServer):
    """Serves as a model's provider. `answer` is called with the handler of each request."""

    request_queue_size = 256

    def __init__(self, folder, host="127.0.0.1", *, tls=False):
        super().__init__(("0.0.0.0", 0), ProviderHandler)
        self.host, self.scheme = host, "https" if tls else "http"
        self.url = f"{self.scheme}://{host}:{self.server_port}"
        self.requests = []
        self.answer = lambda handler: handler.stream(message_events(10, 5))
        self.authority = ""
        if tls:
            self.authority, certificate = issue([host])
            (folder / "provider.pem").write_text(certificate)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "provider.pem")
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()

    def handle_error(self, *_):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(*_)


class ProviderHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers["content-length"] or 0))
        self.server.requests.append((self.command, self.path, self.headers, self.body))
        self.server.answer(self)

    do_POST = do_PUT = do_GET

    def reply(self, status, body=b""):
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

    def stream(self, parts, *, ends=True):
        """Send each part as a chunk of its own. Without `ends`, hang up in place of the last chunk."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        for part in parts:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
        self.wfile.write(b"0\r\n\r\n" if ends else b"")
        self.close_connection = not ends


class BareGateway:
    """Holds a gateway process whose fleet is in `folder`."""

    def __init__(self, folder):
        self.paths = FleetPaths("bare", folder, folder)
        self.address = f"\0gateway-{os.urandom(6).hex()}"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(self.address)
        self._listener.listen()
        self.start()

    def start(self):
        # systemd passes the socket as descriptor 3.
        command = ["sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh", sys.executable, "-m", "fleet.gateway", "bare"]
        with files.log_file(self.paths).open("a") as log:
            self.process = subprocess.Popen(
                [*command, self.paths.state, self.paths.config],
                stdin=self._listener,
                stderr=log,
                env={**os.environ, "XDG_RUNTIME_DIR": str(self.paths.state)},
            )

    def log(self):
        return files.log_file(self.paths).read_text()

    def close(self):
        self.process.kill()
        self.process.wait()
        self._listener.close()


class BareRun:
    """Plays the daemon's and the shim's parts for one run. Its network is open unless it is given a `policy`."""

    def __init__(self, gateway, routes, *, trusted="", env=None, policy=None, forwards=None, allowed_headers=()):
        self.gateway, self.id = gateway, os.urandom(6).hex()
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.address = GatewayAddress(self.listener.getsockname()[1], "" if policy else os.urandom(8).hex())
        self._forwards = forwards
        hosts = [route["host"] for route in routes if route["scheme"] == "https"]
        self.authority, certificate = issue(hosts) if hosts else ("", "")
        self.tls = ssl.create_default_context(cadata=self.authority) if hosts else None
        self.settings = {
            "runId": self.id,
            "worker": "w1",
            "ticket": os.urandom(8).hex(),
            "password": self.address.password,
            "unit": "bare",
            "routes": routes,
            "allowedHeaders": allowed_headers,
            "routePolicy": network.open_policy(env or {}),
            "certificate": certificate,
            "trusted": trusted,
            "metering": {"spawn": self.id},
        }
        policy = policy or network.open_policy(env or {})
        write_atomically(files.run_file(gateway.paths, self.id), json.dumps(self.settings), sync=False)
        write_atomically(files.policy_file(gateway.paths, self.id), json.dumps(policy), sync=False)
        self.hand_over()

    def hand_over(self, **greeting):
        self.shim = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.shim.connect(self.gateway.address)
        self.shim.send(encode({"runId": self.id, "ticket": self.settings["ticket"]} | greeting))
        socket.send_fds(self.shim, [encode(self._forwards)], [self.listener.fileno()])
        self.shim.send(encode("reload"))

    @property
    def login(self):
        return {"Proxy-Authorization": "Basic " + base64.b64encode(f"x:{self.address.password}".encode()).decode()}

    def client(self, provider):
        """Return an HTTP connection that reaches a provider through a tunnel, as a harness's does."""
        if provider.scheme == "https":
            client = http.client.HTTPSConnection("127.0.0.1", self.address.port, timeout=60, context=self.tls)
        else:
            client = http.client.HTTPConnection("127.0.0.1", self.address.port, timeout=60)
        client.set_tunnel(provider.host, provider.server_port, self.login)
        return client

    def call(self, provider, method="POST", path="/v1/messages", headers=None):
        """Make one request, and return the status and the body of its reply."""
        with contextlib.closing(self.client(provider)) as client:
            client.request(method, path, b"{}", {"x-api-key": PLACEHOLDER} if headers is None else headers)
            reply = client.getresponse()
            return reply.status, reply.read()

    def send(self, data, *, ends=False):
        """Send raw bytes to the run's port, and return all that comes back until the gateway hangs up."""
        with socket.create_connection(("127.0.0.1", self.address.port), timeout=60) as connection:
            connection.sendall(data)
            if ends:
                # The gateway may have refused the request and reset the connection already.
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()

    def calls(self, kind="ended"):
        """Return the run's records of one kind from the ledger."""
        ledger = sorted(filter(os.path.isfile, ledger_folder(self.gateway.paths).glob("*.jsonl")))
        records = (json.loads(line) for file in ledger for line in file.read_text().split("\n")[:-1] if line)
        return [record for record in records if record.get("spawn") == self.id and record["kind"] == kind]

    def close(self):
        self.shim.close()
        self.listener.close()
