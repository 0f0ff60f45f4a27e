"""Starts a conversation with Codex's app server: trusts the role's hooks, logs in, and opens the thread."""

from __future__ import annotations

from collections.abc import Callable

from fleet import __version__
from fleet.drivers.base import as_text
from fleet.drivers.jsonrpc import RpcDriver
from fleet.wire import Json


class Handshake:
    """Takes the steps before the first turn. Each step begins when Codex has answered the step before it."""

    def __init__(self, driver: RpcDriver, on_open: Callable[[Json, bool], None]) -> None:
        """`on_open` gets Codex's description of the open thread, and whether that thread was resumed."""
        self._driver = driver
        self._plan = driver.plan
        self._on_open = on_open

    def begin(self) -> None:
        """Send the first request."""
        client = {"name": "agent-fleet", "version": __version__}
        params = {"clientInfo": client, "capabilities": {"experimentalApi": True}}
        self._driver.request("initialize", params, self._trust_hooks, refused=self._driver.on_start_error)

    def _trust_hooks(self, _: Json) -> None:
        """Mark the role's hooks as trusted and check the user's, because Codex skips any other hook without a word."""
        runner = self._plan["options"].get("hookRunner")
        user_hooks = self._plan["options"].get("userHooks", {})

        def listed(result: Json) -> None:
            hooks = [hook for each in result["data"] for hook in each["hooks"]]
            in_force = {hook["key"] for hook in hooks if hook.get("trustStatus") == "trusted"}
            for name in (user_hooks[key] for key in user_hooks if key not in in_force):
                why = "Codex does not trust it as it is now; review it with /hooks in Codex"
                self._driver.report_warning(f"{name} does not hold in this worker: {why}")
            if not runner:
                self._log_in({})
                return
            ours = [hook for hook in hooks if runner in as_text(hook)]
            trusted = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in ours}
            edits = [{"keyPath": "hooks.state", "mergeStrategy": "upsert", "value": trusted}]
            if trusted:
                self._driver.request(
                    "config/batchWrite",
                    {"edits": edits, "reloadUserConfig": True},
                    self._log_in,
                    refused=self._driver.on_start_error,
                )
            else:
                self._driver.report_start_failure("it did not load the role's hooks")

        self._driver.notify("initialized", {})
        if runner or user_hooks:
            self._driver.request(
                "hooks/list", {"cwds": [self._plan["cwd"]]}, listed, refused=self._driver.on_start_error
            )
        else:
            self._log_in({})

    def _log_in(self, _: Json) -> None:
        # The built-in provider ignores a key in the environment.
        if key := self._plan["options"].get("apiKey"):
            self._driver.request(
                "account/login/start",
                {"type": "apiKey", "apiKey": key},
                self._open_thread,
                refused=self._driver.on_start_error,
            )
        elif self._plan["options"].get("subscription"):
            # `account/read` would not do, because it needs the network and a token that has not expired.
            self._driver.request("getAuthStatus", {}, self._check_subscription, refused=self._check_subscription)
        else:
            self._open_thread({})

    def _check_subscription(self, result: Json) -> None:
        """Check that Codex has taken the login without its refresh token, since that is not documented."""
        if result.get("authMethod") == "chatgpt":
            self._open_thread({})
        else:
            self._driver.report_start_failure(
                "it does not take a login without its refresh token, and a copy of that would log you out. "
                "Give it a key instead, once: codex login --with-api-key"
            )

    def _open_thread(self, _: Json) -> None:
        """Resume the earlier thread, or start a new one if there is none."""
        # A required server that can't start would fail the thread.
        config = self._plan["options"]["threadConfig"]
        servers = dict(config.get("mcp_servers", {}))
        for name in self._driver.failed_servers & self._plan["servers"].keys():
            servers[name] = {**servers.get(name, {}), "required": False}
        settings: Json = {
            "cwd": self._plan["cwd"],
            # The policy "never" would refuse whatever would have asked, such as `rm -f`.
            "approvalPolicy": "on-request",
            "approvalsReviewer": "user",
            "sandbox": "danger-full-access",
            "model": self._plan["model"],
            "developerInstructions": self._plan["instructions"] or None,
            "config": {**config, "mcp_servers": servers},
        }

        def start_thread() -> None:
            self._driver.request(
                "thread/start",
                settings,
                lambda result: self._on_open(result, False),
                refused=self._driver.on_start_error,
            )

        def not_resumed(error: Json) -> None:
            # A thread that never had a turn was never saved, and a crash can leave its file empty.
            if any(words in error.get("message", "") for words in ("no rollout found", "is empty")):
                start_thread()
            else:
                self._driver.on_start_error(error)

        if thread := self._plan["sessionId"]:
            params = {**settings, "threadId": thread, "excludeTurns": True}
            self._driver.request("thread/resume", params, self._on_resumed, refused=not_resumed)
        else:
            start_thread()

    def _on_resumed(self, result: Json) -> None:
        if self._plan["instructionsChanged"]:  # On resume, `developerInstructions` is ignored.
            text = f"These instructions replace the earlier ones:\n\n{self._plan['instructions']}"
            add_to_history(
                self._driver,
                result["thread"]["id"],
                role="developer",
                text=text,
                then=lambda: self._on_open(result, True),
            )
        else:
            self._on_open(result, True)


def add_to_history(driver: RpcDriver, thread: str, *, role: str, text: str, then: Callable[[], None]) -> None:
    """Add a message to a thread's history without starting a turn, and call `then` once Codex has taken it."""

    def refused(error: Json) -> None:
        driver.report_crash(f"refused to take a text: {as_text(error)}")

    item = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
    driver.request("thread/inject_items", {"threadId": thread, "items": [item]}, lambda _: then(), refused=refused)
