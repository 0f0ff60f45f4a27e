"""Causes one fault at a time while a model call is in flight, and checks what the gateway promises for each."""

import contextlib

from fleet.gateway.files import log_file
from tests.support.apis import Hold, Say
from tests.support.gateway import gateway_process, gateway_units
from tests.support.user import KEY, eventually


def _allow_retries(user):
    """Let each harness repeat a call that has lost its connection, as it does by default. The tests turn that off."""
    user.env["CLAUDE_CODE_MAX_RETRIES"] = "3"
    changes = {
        ".codex/config.toml": ("stream_max_retries = 0", "stream_max_retries = 3"),
        ".pi/agent/settings.json": ('"maxRetries": 0', '"maxRetries": 3, "baseDelayMs": 100'),
    }
    for name, (old, new) in changes.items():
        user.write(name, (user.home / name).read_text().replace(old, new))


class HeldCalls:
    """Drives a worker of its own, whose model holds back a reply until the fault has happened."""

    WORKER = "streamer"
    # During the upgrade, a second worker runs on the new release.
    WORKERS = 2

    def __init__(self, user, harness):
        self.user, self.harness = user, harness
        self.faults = []
        _allow_retries(user)

    def kill_the_daemon(self):
        with self._during_a_call("a kill of the daemon", requests=1):
            self.user.daemon().kill()

    def kill_the_gateway(self):
        with self._during_a_call("a kill of the gateway", requests=2):
            gateway_process(self.user).kill()

    @contextlib.contextmanager
    def upgrade(self):
        """Hold a call open while the block upgrades the package, and while the new release starts its own gateway."""
        with self._during_a_call("an upgrade", requests=1):
            old = set(gateway_units(self.user, "socket"))
            yield
            self.user.ok("run", f"--harness={self.harness}", self.user.model.script(Say("done")))
            if not old < set(gateway_units(self.user, "socket")):
                self.faults.append("the new release's gateway did not run beside the old one")

    def check(self):
        """Yield the faults that were found. All workers must have been stopped."""
        yield from self.faults
        try:
            eventually(lambda: len(gateway_units(self.user, "socket")) == 1)
        except AssertionError:
            yield f"an old gateway is still there: {gateway_units(self.user, 'socket')}"
        log = log_file(self.user.paths).read_text()
        if any(word in log for word in ("Traceback", "unexpected", KEY)):
            yield f"the gateway's log has:\n{log[:3000]}"

    @contextlib.contextmanager
    def _during_a_call(self, fault, *, requests):
        """Run the block during a call, which must then be answered after this many requests, and be counted once."""
        user = self.user
        user.ok("spawn", f"--id={self.WORKER}", "--fresh", f"--harness={self.harness}")
        user.ok("ask", self.WORKER, user.model.script(Say("first")))
        before = self._output_tokens()
        hold = Hold(Say("second"))
        task = user.model.script(hold)
        user.ok("send", self.WORKER, task)
        assert hold.reached.wait(120)

        def sent():
            return sum(bool(request.tools) and task in request.text for request in user.model.requests)

        try:
            yield
        finally:
            hold.release.set()
        user.ok("wait", self.WORKER)
        found = (user.status(self.WORKER)["reply"], sent(), self._output_tokens())
        if not before or found != ("second", requests, 2 * before):
            self.faults.append(f"after {fault}, the reply, requests and tokens were {found}; a call has {before}")
        user.ok("stop", self.WORKER)

    def _output_tokens(self):
        return self.user.status(self.WORKER)["usage"]["outputTokens"]
