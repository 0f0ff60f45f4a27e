"""Starts a conversation with OpenCode's server: chooses the model, and opens a session with the role's tool limits."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase

from fleet.drivers.base import Driver
from fleet.drivers.opencode.server import Server
from fleet.wire import Json

# OpenCode offers this provider's free models to someone who has no key at all.
_HOSTED_PROVIDER = "opencode"


class Handshake:
    """Takes the steps before the first turn. Each step begins when OpenCode has answered the step before it."""

    def __init__(self, driver: Driver, server: Server, on_open: Callable[[Json, bool], None]) -> None:
        """`on_open` gets OpenCode's description of the open session, and whether that session was resumed."""
        self._driver = driver
        self._plan = driver.plan
        self._server = server
        self._on_open = on_open
        # The chosen model as a request names it, and the efforts of every model that OpenCode offers.
        self.model: Json = {}
        self.variants: dict[str, list[str]] = {}

    def begin(self) -> None:
        """Send the first request."""
        self._server.call("GET", "/config", done=self._on_config)

    def _on_config(self, config: Json) -> None:
        self._server.call("GET", "/config/providers", done=lambda offered: self._choose_model(config, offered))

    def _choose_model(self, config: Json, offered: Json) -> None:
        """Choose and check the model. It is then named in every request, so that OpenCode never picks one itself."""
        self.variants = {
            f"{provider['id']}/{name}": list(model.get("variants") or {})
            for provider in offered["providers"]
            for name, model in provider["models"].items()
        }
        name = self._plan["model"] or self._default_model(config, offered)
        effort = self._plan["effort"]
        if name is None:
            self._driver.report_start_failure("it has no provider set up", needs_login=True)
        elif name not in self.variants:
            import difflib  # This is imported late, because only this error needs it.

            similar = " or ".join(difflib.get_close_matches(name, self.variants))
            hint = f"Did you mean {similar}?" if similar else "See `opencode models`"
            self._driver.report_start_failure(f"it has no model {name}. {hint}")
        elif effort and effort not in self.variants[name]:
            efforts = ", ".join(self.variants[name]) or "none"
            self._driver.report_start_failure(f"{name} has no effort {effort}. It has: {efforts}")
        else:
            provider_id, model_id = name.split("/", 1)
            self.model = {"providerID": provider_id, "modelID": model_id}
            models = next(provider["models"] for provider in offered["providers"] if provider["id"] == provider_id)
            self._driver.takes_images = bool(models[model_id].get("capabilities", {}).get("input", {}).get("image"))
            if self._plan["options"]["tools"] is None:
                self._open_session([])
            else:  # The default agent comes first.
                self._server.call("GET", "/agent", done=lambda agents: self._open_session(agents[0]["permission"]))

    def _default_model(self, config: Json, offered: Json) -> str | None:
        """Return the agent's model, the config's, one that the user chose recently, or else a provider's default."""
        agent = config.get("agent", {}).get(config.get("default_agent", "build"), {})
        if configured := agent.get("model") or config.get("model"):
            return str(configured)
        recent = [f"{model['providerID']}/{model['modelID']}" for model in self._plan["options"]["recentModels"]]
        with_key = {provider["id"] for provider in offered["providers"] if provider.get("key")}
        defaults = [
            f"{provider}/{model}"
            for provider, model in offered["default"].items()
            if provider != _HOSTED_PROVIDER or provider in with_key
        ]
        return next((name for name in (*recent, *defaults) if name in self.variants), None)

    def _open_session(self, agent_rules: list[Json]) -> None:
        """Resume the earlier session, or else create one that has the role's tool limits."""
        options = self._plan["options"]
        rules = _session_rules(options["tools"], options["deniedTools"], agent_rules)
        limits = {"permission": rules} if rules else {}

        def create() -> None:
            # Without a title, OpenCode would ask the model for one.
            self._server.call(
                "POST",
                "/session",
                {"title": "agent-fleet", **limits},
                done=lambda session: self._on_open(session, False),
            )

        def found(session: Json) -> None:
            if not rules or session.get("permission", [])[-len(rules) :] == rules:
                self._on_open(session, True)
            else:  # The user's rules have changed since the session was created.
                self._server.call(
                    "PATCH", f"/session/{session['id']}", limits, done=lambda changed: self._on_open(changed, True)
                )

        def not_resumed(status: int, text: str) -> None:
            if status == 404:
                create()
            else:
                self._driver.report_start_failure(text)

        if session := self._plan["sessionId"]:
            self._server.call("GET", f"/session/{session}", done=found, refused=not_resumed)
        else:
            create()


def _session_rules(allowed: list[str] | None, denied: list[str], agent_rules: list[Json]) -> list[Json]:
    """Return the rules that limit a session to the role's tools. Of the rules that match a call, the last decides.

    A session's rules override the agent's, which hold the user's own. Those are therefore repeated for each tool.
    """

    def rule(permission: str, action: str, pattern: str = "*") -> Json:
        return {"permission": permission, "pattern": pattern, "action": action}

    rules = []
    if allowed is not None:
        names = [*allowed, "external_directory"]
        rules = [rule("*", "deny"), *(rule(name, "allow") for name in names)]
        for each in agent_rules:
            permission = each["permission"]
            if each["action"] == "deny" or any(fnmatchcase(permission, name) for name in names):
                matching = [permission]
            else:
                matching = [name for name in names if fnmatchcase(name, permission)]
            rules += [rule(name, each["action"], each["pattern"]) for name in matching]
    return [*rules, *(rule(name, "deny") for name in denied)]
