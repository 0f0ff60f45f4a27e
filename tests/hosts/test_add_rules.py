"""The rules of `host add` that need no daemon and no second machine."""

import ast
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fleet.client import Client
from fleet.errors import ErrorCode, FleetError
from fleet.hosts import bootstrap, registry, ssh
from fleet.hosts.bootstrap import installation, login
from fleet.hosts.build import package_files
from fleet.hosts.registry import Host
from fleet.maintenance.hosts import dependencies
from fleet.maintenance.hosts.identity import Account, Mark, check_is_distinct
from fleet.maintenance.hosts.options import AddOptions, megabytes
from fleet.maintenance.hosts.session import connect
from fleet.maintenance.installations import Installation
from fleet.manifest import COMMANDS
from fleet.services import token_arguments, updates


def options(name="big", target="me@big", labels=None, memory=None):
    return AddOptions.from_flags(name, target, labels=labels, memory=memory, node=None, is_quick=False)


def host(name="big", target="me@big", **fields):
    return Host(name=name, target=target, fleet_id="0a1b2c3d", home="/home/me", **fields)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"name": "home"}, "--host home"),
        ({"name": "auto"}, "--host auto"),
        ({"name": "../up"}, "lower-case"),
        ({"name": "big\n"}, "lower-case"),
        ({"name": "me@big"}, "the name comes first"),
        ({"target": "-oProxyCommand=true"}, "not an SSH target"),
        ({"target": "big -p 22"}, "~/.ssh/config"),
        ({"target": "$(true)"}, "not an SSH target"),
        ({"target": ""}, "not an SSH target"),
        ({"target": "me@big:2222"}, "ssh://me@big:2222"),
        ({"labels": ["two words"]}, "a label cannot be"),
        ({"labels": ["gpu,"]}, "a label cannot be"),
        ({"labels": ["none", "gpu"]}, "clears the labels"),
        ({"memory": "8"}, "with its unit"),
        ({"memory": "1M"}, "64M or more"),
        ({"memory": "0%"}, "64M or more"),
    ],
)
def test_a_bad_argument_is_refused_with_its_fix(arguments, says):
    with pytest.raises(FleetError) as caught:
        options(**arguments)
    assert caught.value.code == ErrorCode.USAGE
    assert says in caught.value.message + caught.value.hint


def test_targets_labels_and_sizes_are_read_as_people_write_them():
    for target in ("big", "ssh://me@big:2222", "me@10.0.0.7", "me@fe80::1%eth0", "ssh://[::1]:22"):
        assert options(target=target).target == target
    assert options(labels=["gpu, arm", "gpu"]).labels == ["arm", "gpu"]
    assert (options(labels=["none"]).labels, options().labels) == ([], None)
    assert [megabytes(size, total_mb=1000) for size in ("512M", "1.5g", "2 GiB", "50%")] == [512, 1536, 2048, 500]


def test_one_account_has_one_name_and_one_name_has_one_account():
    hosts = {"big": host(identity="first")}
    account = Account(system="Linux", machine="big 01", home="/home/me", uid=1000)
    ours = Mark(identity="first", machine="big 01")
    check_is_distinct(host(target="10.0.0.7"), account, ours, hosts)  # It has a new address.
    check_is_distinct(host(), account, Mark(), hosts)  # It was installed anew.
    check_is_distinct(host("small", "small"), account, Mark(identity="removed", machine="big 01"), hosts)
    for candidate, mark, says in (
        (host("other", "10.0.0.7"), ours, "was added as big"),
        (host("other", "twin"), Mark(identity="first", machine="twin 02"), "shares its home folder with big"),
        (host(target="small"), Mark(), "already the name of me@big"),
    ):
        with pytest.raises(FleetError, match=says):
            check_is_distinct(candidate, account, mark, hosts)


def test_ssh_forwards_nothing_whatever_the_config_says(tmp_path):
    config = tmp_path / "config"
    config.write_text("ForwardAgent yes\nForwardX11 yes\nRemoteForward 9000 localhost:22\nDynamicForward 9001\n")
    program, *arguments = ssh.command(host(), ["true"])
    shown = subprocess.run([program, "-G", "-F", config, *arguments], capture_output=True, text=True, check=True)
    settings = dict(line.split(" ", 1) for line in shown.stdout.splitlines())
    assert (settings["forwardagent"], settings["forwardx11"], settings["batchmode"]) == ("no", "no", "yes")
    assert not {"remoteforward", "dynamicforward"} & set(settings)
    assert ssh.variables_to_save({"PATH": "/bin", "ANTHROPIC_API_KEY": "secret"}) == {"PATH": "/bin"}


def test_a_callers_agent_replaces_only_an_agent_that_has_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as first, socket.socket(socket.AF_UNIX) as second:
        for agent, name in ((first, "first"), (second, "second")):
            agent.bind(name)
            agent.listen()
        saved = host(ssh_environment={"SSH_AUTH_SOCK": "first"})
        assert ssh.with_live_agent(saved, {"SSH_AUTH_SOCK": "second"}) is saved
        first.close()
        assert ssh.with_live_agent(saved, {"SSH_AUTH_SOCK": "missing"}) is saved
        assert ssh.with_live_agent(saved, {"SSH_AUTH_SOCK": "second"}).ssh_environment == {"SSH_AUTH_SOCK": "second"}


@pytest.fixture
def login_home(tmp_path, monkeypatch):
    for name, value in {"HOME": str(tmp_path), "SHELL": "/bin/bash", "SSH_CONNECTION": "a b"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / ".profile").write_text("echo Welcome; export FROM_PROFILE='two\nlines'; . ~/.bashrc\n")
    return tmp_path


def test_the_login_environment_includes_what_only_an_interactive_shell_sets(login_home):
    (login_home / ".bashrc").write_text("case $- in *i*) ;; *) return;; esac\nread answer\nexport FROM_RC=yes\n")
    variables, warning = login.capture()
    assert (variables["FROM_PROFILE"], variables["FROM_RC"], warning) == ("two\nlines", "yes", "")
    assert "SSH_CONNECTION" not in variables
    assert variables["XDG_RUNTIME_DIR"]


@pytest.mark.parametrize(
    ("line", "says"),
    [("exec true", "ended with status 0"), pytest.param("sleep 600", "in 10 s", marks=pytest.mark.full)],
)
def test_an_interactive_shell_that_never_runs_the_command_is_reported(login_home, line, says):
    (login_home / ".bashrc").write_text(f"case $- in *i*) {line};; esac\n")
    variables, warning = login.capture()
    assert variables["FROM_PROFILE"]
    assert says in warning


def test_the_bootstrap_program_needs_only_an_old_python():
    for file in Path(bootstrap.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(), feature_version=(3, 8))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = node.module if isinstance(node, ast.ImportFrom) else node.names[0].name
                assert module.partition(".")[0] in sys.stdlib_module_names or module.startswith(bootstrap.__name__)


def scripted_ssh(tmp_path, script):
    program = tmp_path / "ssh"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return host(ssh=str(program), ssh_environment={"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)})


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("yes", "more than 1 MiB"),
        ("echo 'agent-fleet-answer:{\"result\": 7}'", "cannot understand the answer"),
        ("echo 'agent-fleet-answer:['", "cannot understand the answer"),
        ("yes | head -c 3000000 >&2; echo its last words >&2", "its last words"),
        ("echo 'Host key verification failed.' >&2; exit 255", "connecting once yourself: ssh me@big"),
        ("echo 'me@big: Permission denied (publickey).' >&2; exit 255", "ssh-copy-id me@big"),
    ],
)
def test_a_host_that_refuses_or_talks_nonsense_gives_an_error(tmp_path, script, says):
    with pytest.raises(FleetError) as caught, connect(scripted_ssh(tmp_path, script)) as session:
        session.ask(Account, "account")
    assert says in caught.value.message + caught.value.hint


def test_the_home_sends_its_data_files_and_only_the_packages_that_it_needs():
    assert {"__init__.py", "data/units/agent-fleet.service", "data/harnesses/claude.yaml"} <= set(package_files())
    found = dependencies.find()
    names = {pin.partition("==")[0].lower().replace("_", "-") for pin in found.pins}
    assert {"pydantic", "pydantic-core", "cryptography"} <= names
    assert not {"agent-fleet", "pytest", "playwright"} & names
    assert "pydantic/__init__.py" in found.files()


def test_an_old_installation_is_kept_while_a_gateway_or_an_earlier_worker_may_use_it(tmp_path):
    builds, units = tmp_path / "builds", tmp_path / "units"
    for folder in (builds / "current", builds / "of-a-gateway", builds / "unused", units):
        folder.mkdir(parents=True)
    (units / "agent-fleet-for-0a-gateway-1.service").write_text(f"ExecStart={builds}/of-a-gateway/bin/python")
    (worker := units / "agent-fleet-for-0a-worker-api-1.service").touch()
    (builds / "current/installed.json").touch()

    def kept():
        installation.delete_unused(str(builds), str(builds / "current"), "agent-fleet-for-0a", [str(units)])
        return sorted(os.listdir(builds))

    assert kept() == ["current", "of-a-gateway", "unused"]
    worker.unlink()
    assert kept() == ["current", "of-a-gateway"]


def test_an_installation_with_a_file_cut_short_is_not_intact(tmp_path):
    (tmp_path / "module.py").write_text("pass")
    (tmp_path / "installed.json").write_text(json.dumps({"libraries": "0a", "sizes": {"module.py": 4}}))
    assert installation.Installation(str(tmp_path), {}).intact_record()
    (tmp_path / "module.py").write_text("")
    assert installation.Installation(str(tmp_path), {}).intact_record() is None


def test_no_host_command_is_for_a_worker_or_for_a_token_without_full_access():
    commands = [command for name, command in COMMANDS.items() if name.startswith(("host ", "host-"))]
    assert len(commands) >= 4
    for command in commands:
        assert command.scope is None
        assert command.hidden or command.served == "people"
        for access in ("read", "standard"):
            with pytest.raises(FleetError, match="token"):
                token_arguments.check(access, command, {})


def test_an_update_of_the_home_is_followed_by_an_upgrade_of_the_hosts(tmp_path, monkeypatch):
    client = Client({"AGENT_FLEET_HOME": str(tmp_path), "HOME": str(tmp_path)}, lambda _: None)
    ours = Installation(version="1", source="git", origin="somewhere", commands=[["true"]])
    monkeypatch.setattr(updates, "find_installations", lambda *_: {"agent-fleet": ours, "harness": ours})

    def planned(names):
        return [each.commands for each in updates.update(client, names, execute=False).updates]

    assert planned(None) == [["true"], ["true"]]
    registry.save(client.paths, host())
    assert planned(None) == [["true"], ["agent_fleet host upgrade"], ["true"]]
    assert planned(["harness"]) == [["true"]]
