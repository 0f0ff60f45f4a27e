"""A spawn that no host could ever take is refused, and `route` explains the rest. No host is contacted here."""

import pytest

from fleet.errors import FleetError
from fleet.hosts import registry
from fleet.hosts.build import build_id
from fleet.hosts.nomad import program
from tests.support.steps import configure


@pytest.fixture
def home(tiny):
    save(tiny, "big", memory_mb=8192, labels=["gpu"])
    save(tiny, "small", memory_mb=600, harnesses={"tiny": "tiny_agent.py", "codex": "codex"})
    return tiny


def save(user, name, **fields):
    usual = {"memory_mb": 1024, "harnesses": {"tiny": "tiny_agent.py"}, "build": build_id()}
    registry.save(user.paths, registry.Host(name=name, target=name, fleet_id="f", home="/h", **usual | fields))


def reasons(user, *flags):
    error = user.fails("route", *flags)["error"]
    assert error["code"] == "no_host"
    return [line.strip() for line in error["message"].splitlines()[1:]]


def test_a_refusal_gives_the_reason_for_each_host(home):
    assert reasons(home, "--host-label=gpu", "--harness=codex") == [
        "big lacks codex (it has tiny)",
        "small lacks the label gpu",
    ]
    assert home.fails("route", "--host=bigg")["error"]["hint"] == "did you mean big?"
    assert "has no effort 'max'" in reasons(home, "--host=big", "--effort=max")[-1]

    configure(home, hosts={"reserveMemory": "1G"})
    save(home, "big", build="0.0.1+old")
    assert reasons(home, "--host=auto") == [
        f"big has agent-fleet 0.0.1+old, but the home has {build_id()}",
        "small has 600 MiB for workers in all, and this worker reserves 1,024 MiB",
    ]
    assert "agent_fleet host upgrade big" in home.fails("route", "--host=big")["error"]["hint"]


def test_a_refusal_names_the_config_key_that_chose_the_host(home):
    configure(home, hosts={"default": "bgi"})
    assert "hosts.default in the config is 'bgi'" in home.fails("route")["error"]["hint"]
    assert "hosts.default" not in home.fails("route", "--host=bgi")["error"]["hint"]


def test_route_explains_each_host(home):
    save(home, "resting", labels=["gpu"], draining=True)
    hosts = home.ok("route", "--host-label=gpu")["placement"]["hosts"]
    assert [(each["host"], each["eligible"]) for each in hosts] == [("big", True), ("resting", False), ("small", False)]
    text = home.cli("route", "--host-label=gpu").stdout
    assert all(words in text for words in ("reserve 512 MiB", "it is drained", "it lacks the label gpu"))
    assert "placement" not in home.ok("route")


def test_the_reserved_memory_comes_from_a_fixed_limit_or_the_config(home):
    def reserved(*flags, **config):
        configure(home, **config)
        return home.ok("route", "--host=big", *flags)["placement"]["reservedMib"]

    limits, hosts = {"worker": {"memory": "2G"}}, {"reserveMemory": "1G"}
    profiles = {"heavy": {"extends": "builder-restricted", "limits": {"memory": "4G"}}}
    assert reserved(limits={"worker": {"memory": "10%"}}) == 512
    assert reserved(limits=limits) == 2048
    assert reserved(limits=limits, hosts=hosts) == 1024
    assert reserved("--permission-profile=heavy", hosts=hosts, permissionProfiles=profiles) == 4096
    configure(home, hosts={"reserveMemory": "50%"})
    assert "expected a fixed size" in home.fails("route")["error"]["message"]


@pytest.mark.parametrize(
    ("script", "problem"),
    [(None, "cannot find `nomad`"), ("echo Nomad v1.6.3", "needs 1.8 or later"), ("echo oops >&2", "but 'oops'")],
)
def test_a_missing_or_unusable_nomad_says_how_to_get_it(tmp_path, script, problem):
    if script:
        (tmp_path / "nomad").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nomad").chmod(0o755)
    with pytest.raises(FleetError, match=problem) as raised:
        program.find({"PATH": str(tmp_path)})
    assert "conda-forge" in raised.value.hint and "Business Source License" in raised.value.hint
