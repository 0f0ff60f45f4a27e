"""Each harness bare, and under agent-fleet with a warm daemon. The two take turns, so that both meet the same load."""

import time
from collections import defaultdict

from tests.support.apis import Say
from tests.support.gateway import gateway_process
from tests.support.mcp import Session
from tests.support.user import main_process
from tools.bench.bare import Bare
from tools.bench.measure import idle_share, pss, timed, to_the_model

# For the other one's last turn to settle.
_PAUSE = 0.2


def times(user, harness, rounds):
    """By measure: the bare times, and ours. The first round only warms the caches."""
    model, found = user.model, defaultdict(lambda: ([], []))

    def both(name, bare, ours, *, clock=timed):
        for took, action in zip(found[name], (bare, ours), strict=True):
            time.sleep(_PAUSE)
            took.append(clock(action))

    def arrival(send):
        return to_the_model(model, send)

    with Session(user) as session:

        def call(tool, **arguments):
            assert "error" not in (result := session.call(tool, **arguments)), result

        def one_round(name, bare, task):
            def ask(text):
                call("ask", id=name, text=text)

            both("spawn", bare.start, lambda: call("spawn", harness=harness, id=name))
            for _ in range(4):
                both("message", bare.ask, ask, clock=arrival)
            del found["message"][0][-4], found["message"][1][-4]  # A conversation's first turn does more.
            bare.stop()
            user.ok("hibernate", name)
            both("wake", bare.start_and_ask, ask, clock=arrival)
            both("stop", bare.stop, lambda: call("stop", ids=[name]))
            once = Bare(user, harness)
            both("task", lambda: once.start_and_ask(task), lambda: user.ok("run", f"--harness={harness}", task))
            once.stop()

        for number in range(rounds + 1):
            if number == 1:
                found.clear()
            one_round(f"{harness}-{number}", Bare(user, harness), model.script(Say("done")))
    return found


def footprint(user, harness, count):
    """The PSS of each added worker beyond its harness, that of its tools alone, and our share of a core while idle."""
    user.ok("run", f"--harness={harness}", user.model.script(Say("done")))  # The daemon may have left meanwhile.
    daemon, shims = user.daemon(), []
    before = pss(daemon)
    for _ in range(count):
        worker = user.ok("spawn", f"--harness={harness}", user.model.script(Say("done")))["worker"]
        user.ok("wait", worker["id"])
        shims.append(main_process(worker["unit"]))
    relays = [each for shim in shims for each in shim.children(recursive=True) if "relay.py" in str(each.cmdline()[:4])]
    assert len(relays) == count
    gateway = gateway_process(user)
    time.sleep(1)
    found = (pss(*shims, *relays, gateway) + max(0, pss(daemon) - before)) / count, pss(*relays) / count
    share = idle_share([daemon, gateway, *shims, *relays])
    user.ok("stop", "--all")
    return *found, share
