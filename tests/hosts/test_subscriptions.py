"""A host uses and renews its own subscription login, no part of which reaches the home."""

import contextlib
import shlex

import pytest

from tests.hosts.conftest import checked_machines
from tests.support.apis import Say
from tests.support.hosts.adding import add_to_fleet
from tests.support.settings import KEY
from tests.support.subscriptions import Provider, log_in

pytestmark = pytest.mark.full


class HostAccount:
    """Has the parts of a `User` that `log_in` needs, for the account on a host."""

    def __init__(self, host, model):
        self.model, self.env, self._host = model, {}, host

    def write(self, name, text):
        return self._host.write(name, text)

    def save_environment(self):
        """Have the account's login shell use the login, in place of its API key."""
        url = f"http://127.0.0.1:{self._host.model_port}"
        exports = [
            f"export {name}={shlex.quote(value.replace(self.model.url, url))}" for name, value in self.env.items()
        ]
        lines = [self._host.read(".profile"), "unset ANTHROPIC_API_KEY ANTHROPIC_BASE_URL", *exports, ""]
        self._host.write(".profile", "\n".join(lines))


def test_a_host_renews_its_own_login_and_no_token_comes_home():
    with contextlib.closing(Provider()) as provider, checked_machines(provider) as machines:
        home, host = machines.user, machines.add_host()
        account = HostAccount(host, provider)
        login = log_in(account, "claude", lifetime=-1)
        account.save_environment()
        add_to_fleet(home, host)
        home.ok("spawn", "--id=api", "--harness=claude", "--host=host1")
        result = home.ok("ask", "api", provider.script(Say("a reply")))
        assert (result["reply"], result["worker"]["billing"]) == ("a reply", "subscription")
        assert provider.requests[-1].key == provider.access != KEY
        assert (provider.generation, provider.replays) == (1, []) and provider.refresh_token in host.read(login)
        home.ok("stop", "api")
        for file in (each for each in home.home.rglob("*") if each.is_file() and not each.is_symlink()):
            with contextlib.suppress(FileNotFoundError):
                content = file.read_bytes()
                assert b"single-use-" not in content and provider.access.encode() not in content, file
