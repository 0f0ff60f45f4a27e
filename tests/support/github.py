"""The few calls of GitHub's REST and GraphQL APIs that a landing makes, as its documentation describes them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.support.user import TOOLS

# The one host for which gh uses plain HTTP. It reaches us as its proxy.
HOST, NAME, TOKEN = "github.localhost", "sample/project", "dummy-token"


class GitHub(ThreadingHTTPServer):
    """Also gives the user's repository a bare remote, under that host's name."""

    def __init__(self, user):
        super().__init__(("127.0.0.1", 0), Handler)
        self.user, self.pulls, self.auto_merge_error, self.merged = user, [], None, []
        self.remote = user.home / "remote.git"
        user.git("clone", "-q", "--bare", user.repo, self.remote)
        user.git("remote", "add", "origin", url := f"https://{HOST}/{NAME}.git")
        user.git("config", f"url.{self.remote}.insteadOf", url)
        user.env |= {"GH_TOKEN": TOKEN, "HTTP_PROXY": f"http://127.0.0.1:{self.server_port}", "NO_PROXY": "127.0.0.1"}
        user.env["PATH"] += f":{TOOLS}/gh/bin"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def tip(self, branch):
        return (
            self.user.git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}", cwd=self.remote)
            .decode()
            .strip()
        )

    def answer(self, method, url, body):
        pulls, query = f"/repos/{NAME}/pulls", {key: values[0] for key, values in parse_qs(url.query).items()}
        if (method, url.path) == ("GET", pulls):
            return 200, [
                p for p in self.pulls if (p["head"]["label"], p["base"]["ref"]) == (query["head"], query["base"])
            ]
        if (method, url.path) == ("POST", pulls):
            if not self.tip(body["head"]) or any(pull["head"]["ref"] == body["head"] for pull in self.pulls):
                return 422, {"message": "Validation Failed"}
            number = len(self.pulls) + 1
            head = {"ref": body["head"], "label": f"sample:{body['head']}", "sha": self.tip(body["head"])}
            given = {"number": number, "node_id": f"PR_{number}", "html_url": f"https://{HOST}/{NAME}/pull/{number}"}
            self.pulls.append({**body, **given, "head": head, "base": {"ref": body["base"]}, "auto_merge": None})
            return 201, self.pulls[-1]
        if (method, url.path) == ("POST", "/graphql") and "enablePullRequestAutoMerge" in body["query"]:
            if self.auto_merge_error:
                return 200, {"data": None, "errors": [{"type": "UNPROCESSABLE", "message": self.auto_merge_error}]}
            [pull] = [pull for pull in self.pulls if pull["node_id"] == body["variables"]["id"]]
            pull["auto_merge"] = {"merge_method": body["variables"]["method"].lower()}
            return 200, {"data": {"enablePullRequestAutoMerge": {"clientMutationId": None}}}
        if method == "PUT" and url.path.startswith(pulls) and url.path.endswith("/merge"):
            self.merged.append(body["sha"])
            return 200, {"sha": body["sha"], "merged": True, "message": "Pull Request successfully merged"}
        return 404, {"message": "Not Found"}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        raw = self.rfile.read(int(self.headers["content-length"] or 0))
        while self.headers["transfer-encoding"] and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            raw += chunk
        body = json.loads(raw or "{}")
        status, answer = 401, {"message": "Bad credentials"}
        if self.headers["authorization"].endswith(f" {TOKEN}"):
            status, answer = self.server.answer(self.command, urlsplit(self.path), body)
        self.send_response(status)
        self.send_header("content-type", "application/json; charset=utf-8")
        self.send_header("content-length", str(len(text := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_PUT = do_GET
