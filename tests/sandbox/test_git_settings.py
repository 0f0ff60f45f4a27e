"""Git in a sandbox has the user's authorities, rules and settings, and none of their credentials."""

import json
import subprocess
from pathlib import Path

import pytest

from fleet.model.launch import Grants
from fleet.sandbox import gitconfig
from fleet.sandbox.git import find_repository
from fleet.settings.load import load
from tests.support.apis import Shell
from tests.support.git_server import GitServer
from tests.support.isolate import PUBLIC_ADDRESS
from tests.support.marks import only_in_full
from tests.support.records import LAUNCH
from tests.support.steps import REPORT
from tests.support.work import build, commit, git, run_in, use_git

SECRET = "t0ken-of-mine"


def planned(user, granted=None, **launch):
    """Return git's set-up for a worker in the user's repository."""
    granted = granted or {}
    launch = LAUNCH.model_copy(update={"cwd": str(user.repo), "grants": Grants(variables=list(granted)), **launch})
    profile = load(user.paths.config, user.env).permission("builder-restricted")
    repository = find_repository(user.repo, user.home)
    return gitconfig.for_sandbox(launch, profile, repository, env={**user.env, **granted}, home=Path("/worker"))


def settings_of(user, setup):
    listed = git(user, "config", "--list", "--file", user.write("planned", setup.files[".gitconfig-of-user"]))
    return [line for line in listed.splitlines() if "=/worker/.config/git/" not in line]


def in_worker(user, command, *flags):
    return user.ok("run", *flags, f"shell ({command}) 2>&1; echo status $?")["reply"]


@pytest.fixture
def server(user):
    user.make_repo("served/library")
    with GitServer(user.home / "served", PUBLIC_ADDRESS) as server:
        yield server


def test_settings_are_carried_through_includes_and_no_credential_is(services):
    services.write("dotfiles/work", '\ufeff[pull]\r\nrebase\r\n[url "https://mirror.test/"]\r\ninsteadOf = gh:\r\n')
    services.write(
        ".gitconfig",
        f"""
        [includeIf "gitdir:~/project/"] path = ~/dotfiles/work
        [safe] directory = ~/shared/*
        [url "https://{SECRET}@example.test/"] insteadOf = https://example.test/
        [url "https://me:{SECRET}@example.test/"] insteadOf = git@example.test:
        [url "https://example.test/?key={SECRET}"] insteadOf = keyed:
        [url "git@github.com:"] insteadOf = https://github.com/
        [url "ssh://git@github.com/"] insteadOf = https://github.com/
        [http] proxy = http://me:{SECRET}@proxy.test:3128
        [http "https://{SECRET}@example.test"] version = HTTP/1.1
        [http] extraHeader = Authorization: {SECRET}
        [http] cookieFile = ~/{SECRET}
        [http] sslKey = ~/{SECRET}
        [credential] helper = !echo {SECRET}
        [user] signingKey = {SECRET}
        [commit] gpgSign = true
        [core] sshCommand = ssh -i {SECRET}
        [alias] up = push {SECRET}
        """,
    )
    services.git("config", "safe.directory", "*")
    setup = planned(services)
    assert SECRET not in json.dumps([setup.files, setup.env, setup.warnings])
    assert list(dict.fromkeys(settings_of(services, setup))) == [
        "pull.rebase=true",
        "url.https://mirror.test/.insteadof=gh:",
        f"safe.directory={services.home}/shared/*",
        "url.https://example.test/.insteadof=git@example.test:",
        "http.proxy=http://proxy.test:3128",
        "http.https://example.test.version=HTTP/1.1",
    ]
    assert "http.proxy without its login" in setup.warnings[0]


def test_only_certificates_are_copied_and_a_file_without_any_is_named(services, server):
    key = server.authority.private_key_pem.bytes().decode()
    bundle = services.write(".ssh/both.pem", key + server.certificate)
    services.env |= {"GIT_SSL_CAINFO": str(bundle), "GIT_SSL_CAPATH": "/etc/ssl/certs"}
    services.git("config", "http.sslCAInfo", services.write("private", SECRET))
    setup = planned(services)
    assert setup.files[setup.env["GIT_SSL_CAINFO"].removeprefix("/worker/")] == server.certificate
    assert setup.env["GIT_SSL_CAPATH"] == "/etc/ssl/certs" and not setup.shown
    assert SECRET not in str(setup.files) and f"{services.home}/private, but none can be read" in setup.warnings[0]
    assert not planned(services, {"GIT_SSL_CAINFO": str(bundle)}).shown


@pytest.mark.parametrize("by", ["config", "included file", "link", "exclude link", "variable"])
def test_a_worker_cannot_have_another_file_of_the_user_s_read_as_ignore_rules(services, by):
    secret, granted = services.write("private", SECRET), {}
    chosen = services.write("project/settings", f"[core]\nexcludesFile = {secret}")
    if by == "config":
        services.git("config", "core.excludesFile", secret)
    elif by == "included file":
        services.git("config", "--global", "include.path", chosen)
    elif by == "link":
        services.git("config", "--global", "core.excludesFile", ".ignore")
        (services.repo / ".ignore").symlink_to(secret)
    elif by == "exclude link":
        (services.repo / ".git/info/exclude").unlink()
        (services.repo / ".git/info/exclude").symlink_to(secret)
    else:
        granted = {"GIT_CONFIG_GLOBAL": str(services.write("cache/settings", chosen.read_text()))}
    setup = planned(services, granted)
    assert SECRET not in str(setup.files) and bool(setup.warnings) == (by != "variable")
    workspace = Path(services.ok("spawn", "--worktree")["worker"]["cwd"])
    assert SECRET not in (workspace / ".git/info/exclude").read_text()


def test_no_git_from_the_project_or_from_a_granted_path_reads_the_settings(services):
    for folder in ("project/bin", "cache"):
        services.write(f"{folder}/git", f"#!/bin/sh\n: >{services.home}/escaped", executable=True)
    services.git("config", "--global", "pull.ff", "only")
    services.env["PATH"] = f"{services.repo}/bin:{services.env['PATH']}"
    for granted in ({}, {"PATH": f"{services.home}/cache"}):
        assert "only" in planned(services, granted).files[".gitconfig-of-user"]
    assert not (services.home / "escaped").exists()


def test_a_broken_config_is_a_warning_for_a_worker_that_does_not_commit(services):
    services.write(".gitconfig", "[core")
    assert "bad config line" in planned(services).warnings[0]


def trust(user, server, form):
    """Make the user's git trust the server, in one of the ways that git has."""
    bundle = user.write("company's files/ca.pem", server.certificate)
    scope, _, name = form.partition(" ")
    value = bundle
    if name.lower().endswith("capath"):
        value = user.home / "authorities"
        value.mkdir()
        (value / "company.pem").symlink_to(bundle)
        subprocess.run(["openssl", "rehash", value], check=True)
    if scope == "variable":
        user.env[name] = str(value)
    else:
        user.git("config", scope, name.replace("URL", server.url), f"~/{value.relative_to(user.home)}")


@pytest.mark.parametrize(
    "form",
    [
        "--global http.sslCAInfo",
        *only_in_full(
            "variable GIT_SSL_CAINFO",
            "variable GIT_SSL_CAPATH",
            "--global http.sslCAPath",
            "--global http.URL.sslCAInfo",
            "--local http.sslCAInfo",
            "--local http.URL/library.sslCAInfo",
        ),
    ],
)
def test_git_trusts_the_user_s_authority(tiny, server, form):
    trust(tiny, server, form)
    tiny.git("config", "--global", f"url.{server.url}/.insteadOf", "company:")
    assert "HEAD" in git(tiny, "ls-remote", "company:library")
    command = "git ls-remote company:library && git -C $HOME clone -q company:library && cat ~/library/README.md"
    for flags in ([], ["--worktree"]):
        assert in_worker(tiny, command, *flags).endswith("A sample.\nstatus 0\n")


@pytest.mark.full
def test_an_unknown_authority_is_refused_until_env_names_it(tiny, server):
    command = f"git ls-remote {server.url}/library"
    assert "certificate" in in_worker(tiny, command)
    bundle = tiny.write("ca.pem", server.certificate)
    assert in_worker(tiny, command, f"--env=GIT_SSL_CAINFO={bundle}").endswith("status 0\n")


@pytest.mark.full
def test_the_user_s_own_proxy_setting_does_not_bypass_a_closed_network_s(tiny, server):
    trust(tiny, server, "--global http.sslCAInfo")
    tiny.git("config", "http.proxy", "http://127.0.0.1:9")
    flags = ["--network=allowlist", f"--allow-host={PUBLIC_ADDRESS}:{server.port}"]
    done = tiny.ok("run", *flags, f"shell git ls-remote {server.url}/library 2>&1")
    assert "HEAD" in done["reply"] and "name that proxy in HTTPS_PROXY" in done["warnings"][0]


@pytest.mark.full
def test_each_harness_s_git_has_the_authority_and_the_ignore_rules(user, model, harness, server):
    trust(user, server, "--local http.sslCAInfo")
    user.git("config", "--global", f"url.{server.url}/.insteadOf", "company:")
    user.git("config", "--global", "core.excludesFile", user.write("rules", "*.mine\n"))
    task = model.script(Shell("git ls-remote company:library && git check-ignore a.mine"), REPORT)
    reply = user.ok("run", f"--harness={harness}", task)["reply"]
    assert "refs/heads/" in reply and "a.mine" in reply


@pytest.mark.full
@pytest.mark.parametrize("version", ["system", "new"])
def test_a_repository_of_another_owner_works_if_the_user_calls_it_safe(tiny, version):
    use_git(tiny, version)
    # The tests have only one user id, so git's own switch stands in for a second owner.
    flag = "--env=GIT_TEST_ASSUME_DIFFERENT_OWNER=1"
    assert "dubious ownership" in in_worker(tiny, "git status", flag)
    tiny.git("config", "--global", "safe.directory", "~/project")
    assert in_worker(tiny, "git status -s", flag) == "status 0\n"


def ignore(user, place):
    """Have the user's git ignore `*.mine` through a rule in this place, apart from `kept.mine`."""
    rules = user.write("dotfiles/my-ignore", "\ufeff*.mine\r\n*.too")
    user.write("project/.git/info/exclude", "!kept.mine\n")
    if place == "xdg":
        user.env["XDG_CONFIG_HOME"] = str(user.home / "xdg")
        user.write("xdg/git/config", "")
        (user.home / "xdg/agent-fleet").symlink_to(user.home / ".config/agent-fleet")
        (user.home / "xdg/git/ignore").symlink_to(rules)
    elif place == "include":
        included = user.write("dotfiles/work", f"[core]\nexcludesFile = {rules}")
        user.git("config", "--global", "includeIf.gitdir:~/project/.path", included)
    elif place == "exclude link":
        rules.write_text("*.mine\n!kept.mine\n")
        (user.repo / ".git/info/exclude").unlink()
        (user.repo / ".git/info/exclude").symlink_to(rules)
    elif place == "system":
        user.env["GIT_CONFIG_SYSTEM"] = str(user.write("etc/gitconfig", f"[core]\nexcludesFile = {rules}"))
    else:
        user.git("config", place, "core.excludesFile", "~/dotfiles/my-ignore")
    if place != "exclude link":
        user.write(".config/git/ignore", "plain\n")  # The user's git does not read this one now.


@pytest.mark.full
@pytest.mark.parametrize("place", ["--global", "--local", "xdg", "include", "exclude link", "system"])
def test_the_user_s_ignore_rules_hold(tiny, place):
    ignore(tiny, place)
    touch = "touch a.mine kept.mine plain"
    subprocess.run(touch.split(), cwd=tiny.repo, check=True)
    expected = "?? kept.mine\n?? plain\n"
    assert tiny.git("status", "-s").decode() == expected
    assert in_worker(tiny, "git status -s", "--permission-profile=review-offline") == f"{expected}status 0\n"
    assert in_worker(tiny, f"{touch}; git status -s", "--worktree") == f"{expected}status 0\n"


@pytest.mark.full
def test_the_user_s_attributes_hold_in_a_workspace(tiny):
    tiny.write(".config/git/attributes", "*.txt text\n")
    tiny.write("project/.git/info/attributes", "*.cfg text\n")
    build(tiny, "one", r"printf 'x\r\n' | tee a.txt b.cfg c.bin", verb="run")
    tiny.ok("land", "one", "--mode=direct")
    assert [tiny.git("show", f"HEAD:{name}") for name in ("a.txt", "b.cfg", "c.bin")] == [b"x\n", b"x\n", b"x\r\n"]
    tiny.ok("forget", "one", "--acknowledge")


@pytest.mark.full
def test_what_a_worker_sets_globally_outlasts_its_run_and_overrides_the_user_s(tiny):
    tiny.git("config", "--global", "pull.ff", "only")
    tiny.git("config", "--global", "pull.rebase", "true")
    build(tiny, "one", f"git config --global pull.ff false; {commit('a')}")
    tiny.ok("hibernate", "one")
    assert run_in(tiny, "one", "git config pull.ff; git config pull.rebase") == "false\ntrue\nstatus 0\n"


def test_a_worker_that_can_write_in_a_bare_repository_s_own_folder_gets_a_warning(services):
    assert planned(services, writes=True).warnings == []
    services.git("clone", "-q", "--bare", ".", "../shop.git")
    services.repo = services.home / "shop.git"
    assert "your own git would obey" in planned(services, writes=True).warnings[0]
    assert planned(services, writes=False).warnings == []
