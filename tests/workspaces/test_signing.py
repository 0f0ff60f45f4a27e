"""A landing is signed with the user's key, by a program that no worker can have written."""

import subprocess

import pytest

from fleet.errors import FleetError
from fleet.workspaces.git import Git
from fleet.workspaces.signing import Signer
from tests.support.github import GitHub
from tests.support.signing import configure_git, run, sign_with_gpg, sign_with_ssh, signatures
from tests.support.steps import inside
from tests.support.user import eventually
from tests.support.work import build, commit, commit_as_user, git, project, run_in, subjects, use_git


def sign_last_commit(user, *writable):
    signer = Signer(Git(user.repo, user.env), "workspace", writable=[str(each) for each in writable])
    assert signer.is_wanted
    return signer.sign([], git(user, "rev-parse", "HEAD"))


def test_no_signing_program_comes_from_where_a_worker_can_write(user):
    sign_with_ssh(user)
    script = f'#!/bin/sh\ntouch {user.home}/ran\nexec /usr/bin/ssh-keygen "$@"\n'
    for name in ("project/bin/ssh-keygen", "granted/sign", "own/sign"):
        user.write(name, script).chmod(0o755)
    own, granted = user.home / "own/sign", user.home / "granted"
    (user.home / "link").symlink_to(user.repo / "bin/ssh-keygen")
    user.write("project/gitconfig", f'[gpg "ssh"]\nprogram = {own}\n[commit]\ngpgSign = false\n')
    for scope, key, value in [
        ("--local", "gpg.ssh.program", own),
        ("--global", "include.path", user.repo / "gitconfig"),
        ("--global", "gpg.ssh.program", "bin/ssh-keygen"),
        ("--global", "gpg.ssh.program", user.home / "link"),
        ("--global", "gpg.ssh.program", granted / "sign"),
    ]:
        user.git("config", scope, key, str(value))
        with pytest.raises(FleetError, match=r"a worker may have written|is no full path"):
            sign_last_commit(user, granted)
        user.git("config", scope, "--unset", key)

    plain_path = user.env["PATH"]
    user.env["PATH"] = f"{user.repo}/bin:{plain_path}"
    signed = sign_last_commit(user)
    user.env["PATH"] = plain_path
    assert not (user.home / "ran").exists() and signatures(user, signed) == "G"
    configure_git(user, {"gpg.ssh.program": own})
    assert sign_last_commit(user) == signed and not (user.home / "ran").exists()
    user.git("commit", "-qm", "Next", "--allow-empty", "--no-gpg-sign")
    assert git(user, "rev-parse", f"{sign_last_commit(user)}^") == signed and (user.home / "ran").exists()


@pytest.mark.full
@pytest.mark.parametrize("version", ["old", "new"])
@pytest.mark.parametrize("sign_with", [sign_with_ssh, sign_with_gpg])
def test_every_mode_is_signed(tiny, sign_with, version):
    use_git(tiny, version)
    hub = GitHub(tiny)
    sign_with(tiny)
    try:
        build(tiny, "one", f"{commit('a')}; {commit('b')}")
        first = tiny.ok("land", "one")["landing"]
        assert first["warnings"] == [] and signatures(tiny, "fleet/one") == "GGN"
        run_in(tiny, "one", commit("c"))
        tiny.ok("land", "one")
        assert git(tiny, "rev-parse", "fleet/one^") == first["commit"]
        tiny.ok("land", "one", "--mode=pr_review")
        assert signatures(tiny, hub.tip("fleet/one")) == "GN"
        tiny.ok("land", "one", "--mode=direct", "--strategy=merge")
        run_in(tiny, "one", commit("d"))
        tiny.ok("land", "one", "--mode=direct", "--strategy=rebase")
        assert sorted(signatures(tiny, "HEAD")) == list("GGGGGN") and subjects(tiny).count("Add a") == 1
    finally:
        run(tiny, "gpgconf", "--kill", "all")


@pytest.mark.full
def test_a_failure_is_a_warning_or_else_a_refusal(tiny):
    sign_with_ssh(tiny).unlink()
    build(tiny, "one", commit("a"))
    project(tiny, integration={"sign": True})
    error = tiny.fails("land", "one", "--mode=direct")["error"]
    assert "`integration.sign` is true and signing failed" in error["message"] and subjects(tiny) == ["Start"]
    project(tiny, integration={})
    assert "lands unsigned" in tiny.ok("land", "one", "--mode=direct")["landing"]["warnings"][0]
    assert signatures(tiny, "HEAD") == "NN"


@pytest.mark.full
def test_complete_is_signed_through_an_agent_that_the_worker_cannot_reach(tiny):
    key, socket = sign_with_ssh(tiny), tiny.home / ".ssh/agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            tiny.env["SSH_AUTH_SOCK"] = str(socket)
            eventually(socket.exists)
            run(tiny, "ssh-add", key)
            key.unlink()
            tiny.git("config", "--global", "--unset", "user.signingKey")
            configure_git(tiny, {"commit.gpgSign": "false", "gpg.ssh.defaultKeyCommand": "ssh-add -L"})
            project(tiny, integration={"sign": True, "defaultIntent": "direct"})
            build(tiny, "one", f"{commit('a')}; ! ssh-add -L")
            commit_as_user(tiny, "mine", "x")
            inside(tiny, "one", "complete")
        finally:
            agent.terminate()
    assert signatures(tiny, "HEAD") == "GNN"
