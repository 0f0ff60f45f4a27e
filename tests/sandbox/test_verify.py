"""What is reported about a sandbox, and that it is true."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.model.promises import KEYS_PROMISE
from fleet.shim import landlock
from tests.support.steps import attempts, shell
from tests.support.user import systemctl

SIGNALS, ABSTRACT = "it cannot signal processes outside its unit", "abstract sockets are out of reach"


def statuses(report):
    return {each["promise"]: each["status"] for each in (*report["promises"], *report["browser"])}


def test_verify_needs_no_harness_and_status_and_capabilities_show_the_same(user):
    user.write(".ssh/key", "")
    with_harnesses, user.env["PATH"] = user.env["PATH"], "/usr/bin:/bin"
    [verified] = user.ok("permissions", "verify", "review-offline")["sandboxes"]
    found = statuses(verified)
    held = ["the network reaches only the model", "git metadata is read-only", "the screenshot can be saved"]
    assert {found[promise] for promise in held} == {"held"} and "broken" not in found.values()
    assert verified in user.ok("capabilities")["sandboxes"] and user.units() == []

    user.env["PATH"] = with_harnesses
    shell(user, "true", "--id=w1", "--permission-profile=review-offline")
    assert statuses(user.status("w1")) == {**found, KEYS_PROMISE: "held"}
    controllers = Path("/sys/fs/cgroup/cgroup.controllers").read_text().split()
    assert found["its tasks are limited to 4,096"] == ("held" if "pids" in controllers else "unavailable")


def test_a_network_that_systemd_leaves_open_is_reported_as_broken_and_refuses_the_spawn(user):
    drop_in = Path(f"/run/user/{os.getuid()}/systemd/user/{user.paths.name}-worker-.service.d/test.conf")
    drop_in.parent.mkdir(parents=True)
    drop_in.write_text("[Service]\nPrivateNetwork=no\n")
    systemctl("daemon-reload")
    error = user.fails("spawn", "--id=w1", "--harness=claude", "--permission-profile=review-offline")["error"]
    assert error["code"] == "sandbox" and "it has the host's network" in error["message"]
    assert statuses(user.status("w1"))["the network reaches only the model"] == "broken"
    assert "BROKEN" in user.cli("capabilities").stdout


def test_outside_processes_and_abstract_sockets_are_out_of_reach_just_where_that_is_reported(tiny):
    with subprocess.Popen(["sleep", "600"]) as outsider, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("")
        abstract.listen()
        name = abstract.getsockname()[1:].decode()
        commands = {
            "signal": f"kill -0 {outsider.pid}",
            "abstract": f"python3 -c \"import socket; socket.socket(socket.AF_UNIX).connect('\\\\0' '{name}')\"",
            "inspect": f"cat /proc/{outsider.pid}/environ",
            "own-child": "sleep 9 & kill $!",
        }
        try:
            assert attempts(tiny, commands, "--permission-profile=trusted") == {*commands}
            for cap in (landlock.SCOPES_ABI, 4):
                tiny.write(".config/agent-fleet/config.json", {"sandbox": {"maxLandlockAbi": cap}})
                has_scopes = landlock.abi_version(cap) >= landlock.SCOPES_ABI
                expected = {"own-child"} if has_scopes else {"own-child", "signal", "abstract"}
                assert attempts(tiny, commands, "--id=w1") == expected
                found = statuses(tiny.status("w1"))
                assert found[SIGNALS] == found[ABSTRACT] == ("held" if has_scopes else "unavailable")
        finally:
            outsider.kill()


@pytest.mark.timeout(0)  # It runs many tests, each with a limit of its own.
def test_the_landlock_fallback(request):
    tests = ["python", "-m", "pytest", "-q", "--tb=short", "-m", request.config.option.markexpr]
    if request.config.getoption("--fresh-daemons"):
        tests.append("--fresh-daemons")
    command = [sys.executable, "-m", "tests.support.isolate", "--deny-namespaces", *tests]
    done = subprocess.run([*command, Path(__file__).with_name("without_namespaces.py")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
