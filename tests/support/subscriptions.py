"""A scripted provider that wants a subscription: it rotates made-up tokens slowly, and notes any that is sent twice."""

import base64
import json
import re
import ssl
import threading
import time

import trustme

from tests.support.apis import Fail
from tests.support.model import Handler, ScriptedModel
from tests.support.settings import KEY

HOSTS = ("api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com", "api.openai.com")
ACCOUNT = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"}
SCOPES = ["user:file_upload", "user:inference", "user:mcp_servers", "user:profile", "user:sessions:claude_code"]
LIFETIME = 8 * 3600


def jwt(**claims):
    parts = ({"alg": "none"}, {"https://api.openai.com/auth": ACCOUNT, **claims})
    return (
        ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + ".c2ln"
    )


class Provider(ScriptedModel):
    def __init__(self):
        super().__init__(ProviderHandler)
        self.authority = trustme.CA()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert(*HOSTS).configure_cert(self.tls)
        self.generation, self.access, self.expires_at = 0, None, 0
        self.replays = []
        # Of every request, whether it was for the model or not.
        self.paths = []
        # A refresh has spent its token when it sets the first, and answers once the second is set.
        self.refreshing, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self.slowness = 0

    @property
    def refresh_token(self):
        return f"single-use-{self.generation}"

    def issue(self, lifetime):
        self.expires_at = int(time.time() + lifetime)
        self.access = jwt(exp=self.expires_at, n=self.generation)

    def next_step(self, request):
        if request.key not in (self.access, KEY):
            return Fail("auth")
        return super().next_step(request)

    def refresh(self, token):
        with self._lock:
            if token != self.refresh_token:
                self.replays += [token] if token else []
                return 400, {"error": "invalid_grant"}
            self.generation += 1
            self.issue(LIFETIME)
            answer = {"access_token": self.access, "refresh_token": self.refresh_token, "id_token": jwt()}
        self.refreshing.set()
        time.sleep(self.slowness)
        self.may_answer.wait(120)
        return 200, {**answer, "expires_in": LIFETIME, "token_type": "Bearer", "scope": " ".join(SCOPES)}


class ProviderHandler(Handler):
    protocol_version = "HTTP/1.1"  # Or Codex would not take our 426 for a refusal of its WebSocket.

    def log_request(self, *_):
        self.server.paths.append(self.path)

    def tunnel(self):
        return self.server.tls.wrap_socket(self.connection, server_side=True)

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
            return self.respond(200, json.dumps({"accounts": [{"id": "account", "plan_type": "plus", **routing}]}))
        return self.respond(426 if self.headers["upgrade"] else 404, "{}")

    def answer(self, raw):
        if not self.path.endswith("/oauth/token"):
            return super().answer(raw)
        token = re.search(rb"single-use-\d+", raw)
        status, answer = self.server.refresh(token and token[0].decode())
        return self.respond(status, json.dumps(answer))


def log_in(user, harness, lifetime):
    """Give the user the provider's current login, with an access token that lasts this long. Returns its file."""
    provider = user.model
    provider.issue(lifetime)
    authority = str(user.write("authority.pem", provider.authority.cert_pem.bytes().decode()))
    user.env = {name: value for name, value in user.env.items() if value not in (KEY, provider.url)}
    user.env |= {"HTTPS_PROXY": provider.url, "NO_PROXY": "127.0.0.1,localhost", "CLAUDE_CODE_MAX_RETRIES": "2"}
    user.env |= {"NODE_EXTRA_CA_CERTS": authority, "SSL_CERT_FILE": authority}
    access, refresh, expires = provider.access, provider.refresh_token, provider.expires_at * 1000
    entry = {"type": "oauth", "access": access, "refresh": refresh, "expires": expires, "accountId": "account"}
    if harness == "claude":
        login = {"accessToken": access, "refreshToken": refresh, "expiresAt": expires, "subscriptionType": "max"}
        login["scopes"] = SCOPES
        return user.write(".claude/.credentials.json", {"claudeAiOauth": login})
    if harness == "codex":
        user.write(".codex/config.toml", "")
        tokens = {"id_token": jwt(), "access_token": access, "refresh_token": refresh, "account_id": "account"}
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        return user.write(".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now})
    if harness == "pi":
        settings = {"defaultProvider": "openai-codex", "defaultModel": "gpt-6.2-sol"}
        user.write(".pi/agent/settings.json", settings)
        return user.write(".pi/agent/auth.json", {"openai-codex": entry})
    user.write(".config/opencode/opencode.json", {"model": "openai/gpt-5.5"})
    return user.write(".local/share/opencode/auth.json", {"openai": entry})
