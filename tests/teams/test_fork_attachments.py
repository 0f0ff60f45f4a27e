"""A fork gets copies of earlier attachments, and no network that ended with the first worker."""

import re
from pathlib import Path

import pytest

from tests.support.work import run_in


@pytest.mark.full
def test_a_fork_and_its_own_fork_can_read_earlier_attachments(tiny):
    tiny.ok("spawn", "--id", "api")
    files = [tiny.write("my log.txt", "a line\n"), tiny.write("swapped", "")]
    tiny.ok("ask", "api", "hello", *(f"--attach={file}" for file in files))
    secret = tiny.write(".ssh/key", "hidden\n")
    run_in(tiny, "api", f"ln -sf {secret} $AGENT_FLEET_ARTIFACTS/attachments/*/swapped")
    for original, fork in (("api", "second"), ("second", "third")):
        warnings = tiny.ok("fork", original, "--id", fork)["warnings"]
        assert any("these attachments could not be copied: swapped;" in each for each in warnings)
        tiny.ok("ask", fork, "hello")
        told = tiny.ok("ask", fork, "recall")["reply"]
        path = Path(*re.search(r"attached to its messages are in (\S+): (\S+/my log.txt)", told).groups())
        assert fork in path.parts and run_in(tiny, fork, f"cat '{path.parent}'/*") == "a line\nstatus 0\n"


@pytest.mark.full
@pytest.mark.parametrize("flag", ["--network=none", "--permission-profile=builder-sealed"])
def test_a_granted_network_reaches_the_fork_of_a_live_worker_but_not_of_an_ended_one(tiny, flag):
    def network_of(name):
        return tiny.status(name)["network"]

    tiny.ok("spawn", "--id=api", flag)
    at_spawn = network_of("api")
    tiny.ok("grant", "api", "--network=allowlist", "--allow-host=example.invalid")
    tiny.ok("grant", "api", "--network=open")
    tiny.ok("fork", "api", "--id=live")
    tiny.ok("stop", "api")
    warnings = str(tiny.ok("fork", "api", "--id=late")["warnings"])
    assert (network_of("live"), network_of("late")) == ("open", at_spawn) and at_spawn != "open"
    assert "--network open ended with api" in warnings and "example.invalid" in warnings
    tiny.ok("stop", "live")
    tiny.ok("spawn", "--id=live")
    assert network_of("live") == at_spawn
