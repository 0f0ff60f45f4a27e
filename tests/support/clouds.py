"""Scripted models behind Bedrock's and Vertex's APIs. They check each request's login without the clouds' SDKs."""

import base64
import hashlib
import hmac
import json
import re
import ssl
import struct
import zlib
from urllib.parse import parse_qs, parse_qsl, quote, unquote

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.apis import INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.model import Handler, ScriptedModel

AWS_ID, AWS_SECRET, AWS_SESSION = (
    "AKIAOFTHEUSER1234567",
    "wJalrXUtnFEMI/K7MDENG+of-the-user",
    "IQoJb3JpZ2luX2Vj/5e55i0n",
)
REFRESH_TOKEN = "1//0refresh-0f-the-user"
# With these, no SDK asks a metadata server for a login.
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "METADATA_SERVER_DETECTION": "none"}
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)")


def aws_frame(kind, event, message_type="event"):
    """Return one frame of AWS's binary event stream."""
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": message_type}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = json.dumps(event).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def invoke_frames(events):
    """Return Anthropic's events as Bedrock's `invoke` streams them."""
    return b"".join(
        aws_frame("chunk", {"bytes": base64.b64encode(json.dumps(each).encode()).decode()}) for each in events
    )


def converse_frames(text, usage):
    """Return a reply of Bedrock's Converse API."""
    events = {
        "messageStart": {"role": "assistant"},
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": text}},
        "contentBlockStop": {"contentBlockIndex": 0},
        "messageStop": {"stopReason": "end_turn"},
        "metadata": {"usage": usage, "metrics": {"latencyMs": 1}},
    }
    return b"".join(aws_frame(kind, event) for kind, event in events.items())


class Cloud(ScriptedModel):
    """Serves both clouds. With a `Network`, it uses HTTPS under each of `names`."""

    def __init__(self, network=None, *names):
        self._tls = None
        if network:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            network.authority.issue_cert(*names).configure_cert(self._tls)
        super().__init__(_CloudHandler)
        if network:
            network.ports |= dict.fromkeys(names, self.server_port)
        # Each access key's id has its secret and its session token.
        self.aws_keys = {AWS_ID: (AWS_SECRET, None)}
        self.bearer_tokens = set()
        self.service_key = None
        # Each request that had a valid login, as its method, its host, its path and its headers.
        self.admitted, self.rejected = [], []

    def __exit__(self, *_):
        self.close()

    def handle_error(self, *_):
        pass  # A harness hangs up on the connections that it has kept open.

    def get_request(self):
        connection, address = super().get_request()
        return self._tls.wrap_socket(connection, server_side=True) if self._tls else connection, address

    def service_account(self):
        """Return the contents of a key file, for which this server then issues tokens."""
        self.service_key = rsa.generate_private_key(65537, 2048)
        formats = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return {
            "type": "service_account",
            "project_id": "of-the-key",
            "private_key_id": "0123456789abcdef0123",
            "private_key": self.service_key.private_bytes(*formats).decode(),
            "client_email": "robot@of-the-key.iam.gserviceaccount.com",
            "token_uri": "https://oauth2.googleapis.com/token",
        }


class _CloudHandler(Handler):
    _frames = None

    def do_GET(self):
        if self._admits(b""):
            self.respond(200, '{"inferenceProfileSummaries": []}')

    def answer(self, raw):
        if self.path == "/token":
            return self._issue_token(parse_qs(raw.decode()))
        if not self._admits(raw):
            return None
        model = re.search(r"/models?/(.+?)(/invoke|/converse|:\w*[rR]awPredict)", self.path)
        if model and model[2] == "/converse":
            usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS, "totalTokens": 0}
            self.server.billed.append(self.path)
            return self._send_frames(converse_frames("said by Bedrock", usage))
        if model:
            self._frames = invoke_frames if model[2] == "/invoke" else None
            name = re.sub(r".*anthropic\.|-v\d+(:\d+)?$", "", unquote(model[1])).replace("@", "-")
            self.path, raw = "/v1/messages", json.dumps({**json.loads(raw), "model": name})
        return super().answer(raw)

    def respond(self, status, text, kind="application/json"):
        if self._frames and kind == "text/event-stream":
            return self._send_frames(self._frames(map(json.loads, re.findall(r"(?m)^data: (.*)", text))))
        return super().respond(status, text, kind)

    def _send_frames(self, frames):
        self.send_response(200)
        self.send_header("content-type", "application/vnd.amazon.eventstream")
        self.send_header("content-length", str(len(frames)))
        self.end_headers()
        self.wfile.write(frames)

    def _admits(self, body):
        authorization = self.headers["authorization"] or f"Bearer {self.headers['x-goog-api-key']}"
        is_signed = authorization.startswith("AWS4")
        is_valid = self._is_signed(body) if is_signed else authorization[7:] in self.server.bearer_tokens
        seen = self.server.admitted if is_valid else self.server.rejected
        seen.append((self.command, self.headers["host"], self.path, self.headers))
        if not is_valid:  # AWS quotes the request's signed headers too.
            quoted = f"{authorization} {self.headers['x-amz-security-token']}"
            self.respond(403 if is_signed else 401, json.dumps({"message": f"bad login: {quoted}"}))
        return is_valid

    def _is_signed(self, body):
        """Check a signature as AWS's "Signature Version 4" defines it."""
        key_id, scope, signed, signature = _AUTHORIZATION.fullmatch(self.headers["authorization"]).groups()
        secret, session = self.server.aws_keys.get(key_id, ("", ""))
        _date, region, service, _ = scope.split("/")
        host = self.headers["host"]
        is_for_this_host = host.startswith("127.") or (f".{region}." in host and host.startswith(service))
        names = signed.split(";")
        if self.headers["x-amz-security-token"] != session or "host" not in names or not is_for_this_host:
            return False
        path, _, query = self.path.partition("?")
        pairs = sorted((quote(name, safe="~"), quote(value, safe="~")) for name, value in parse_qsl(query, True))
        canonical = [
            self.command,
            quote(path, safe="/~"),
            "&".join(map("=".join, pairs)),
            "".join(f"{name}:{' '.join(self.headers[name].split())}\n" for name in names),
            signed,
            hashlib.sha256(body).hexdigest(),
        ]
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        key = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n{digest}"):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex() == signature

    def _issue_token(self, form):
        if "assertion" in form:
            signed, _, signature = form["assertion"][0].rpartition(".")
            signature = base64.urlsafe_b64decode(signature + "==")
            self.server.service_key.public_key().verify(signature, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        elif form["refresh_token"] != [REFRESH_TOKEN]:
            return self.respond(400, '{"error": "invalid_grant"}')
        token = f"ya29.access-0f-the-user-{next(self.server.numbers)}"
        self.server.bearer_tokens.add(token)
        return self.respond(200, json.dumps({"access_token": token, "expires_in": 3600, "token_type": "Bearer"}))
