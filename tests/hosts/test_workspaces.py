"""A remote worker's workspace is filled, read, changed, landed and deleted as a local one is."""

import contextlib
import json
import os
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.hosts.workspace_fleet import Fleet
from tests.support import roles
from tests.support.github import GitHub
from tests.support.marks import only_in_full
from tests.support.steps import configure, inside
from tests.support.user import eventually
from tests.support.work import PASS, build, commit, commit_as_user, git, project, run_in, stages, subjects

# This prints all that a workspace was given, with nothing in it that depends on the workspace's place or owner.
DESCRIBE = (
    "git config --local --list | grep -v attributesfile; git for-each-ref | grep -v refs/heads/; "
    "git status -s --ignored; git submodule status; "
    "git describe; git check-attr -a README.md; cd $AGENT_FLEET_WORKSPACE; "
    "cat .git/info/* .git/agent-fleet-baseline.json; "
    "find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort | cat -v; cat .env made-by-setup"
)


@pytest.fixture(scope="module")
def shared_fleet(module_machines):
    return Fleet(module_machines)


@pytest.fixture
def fleet(shared_fleet):
    with shared_fleet.for_one_test():
        yield shared_fleet


@pytest.fixture
def github(fleet, monkeypatch):
    """Give the repository a local GitHub, which the home machine reaches on its own loopback."""
    monkeypatch.setattr(fleet.home, "env", dict(fleet.home.env))
    with GitHub(fleet.home) as server, fleet.listener_at_home(server.server_port) as listener:

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    server.process_request(*listener.accept())

        threading.Thread(target=serve, daemon=True).start()
        yield server
        listener.shutdown(socket.SHUT_RDWR)
        server.shutdown()


def names(home, worker_id, *flags):
    return home.ok("diff", worker_id, "--name-only", *flags)["diff"].split()


def files(home, revision="HEAD"):
    return git(home, "ls-tree", "--name-only", revision).split()


def without_retries(home):
    """Return the flag for a worker that is not asked to mend a landing which has failed."""
    roles.give(home, "impatient", reintegration={"auto_rebase_retry_limit": 0})
    return "--role=impatient"


def in_project(home, name, text, **options):
    return home.write(f"{home.repo.name}/{name}", text, **options)


def test_work_on_a_host_is_shown_undone_synced_and_landed(machines):
    fleet = Fleet(machines, has_second_host=False)
    home = fleet.home
    fleet.build("one", f"{commit('a')}; echo y >b")
    workspace = fleet.record("one")
    assert (fleet.folder(fleet.host1, workspace) / "b").exists() and not os.listdir(workspace.checkout.root)
    run_in(home, "one", "echo z >c")
    assert names(home, "one") == ["a", "b", "c"] and names(home, "one", "--turn=2") == ["c"]
    home.ok("undo", "one")
    commit_as_user(home, "teammate", "new\n")
    assert home.ok("sync", "one")["outcome"] == "synced"
    assert run_in(home, "one", "ls").split()[:-2] == ["README.md", "a", "b", "teammate"]
    home.ok("land", "one", "--mode=direct", "--check=test -e teammate -a -e b")
    assert files(home) == ["README.md", "a", "b", "teammate"]


@pytest.mark.full
def test_a_remote_workspace_equals_a_local_one(fleet):
    home = fleet.home
    library = home.make_repo("library")
    home.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "vendor/library")
    for name in ("app/main.py", "far/away", "app/cache/data", ".env", "noise.log"):
        in_project(home, name, f"{name}\n")
    in_project(home, ".gitignore", "cache/\n.env\nmade-by-setup\n")
    (home.repo / "app/cache/link").symlink_to(home.repo / "README.md")
    (home.repo / "app/cache/out").symlink_to("/etc/passwd")
    (home.repo / "app/cache/data").chmod(0o751)
    Path(os.fsdecode(bytes(home.repo) + b"/app/cache/caf\xe9")).touch()
    in_project(home, ".git/info/exclude", "*.log\n")
    in_project(home, ".git/info/attributes", "*.md filter=mine\n")
    home.git("add", ".")
    home.git("commit", "-qm", "Add the rest")
    home.git("tag", "-am", "One", "v1")
    home.git("tag", "light")
    settings = {"user.name": "Ada", "user.email": "ada@example.invalid", "core.eol": "lf", "filter.mine.clean": "cat"}
    for key, value in settings.items():
        home.git("config", key, value)
    home.git("sparse-checkout", "set", "app", "vendor")
    project(home, copy=[".env", "app/cache"], setup=["echo ready >made-by-setup"])
    roles.give(home, "pusher", git_remotes={"fork": "https://example.invalid/fork.git"})

    seen = {}
    for host in ("home", "host2"):
        home.ok("spawn", "--worktree", f"--id=on-{host}", f"--host={host}", "--role=pusher", "--cwd=app")
        spawned = home.status(f"on-{host}")
        seen[host] = run_in(home, f"on-{host}", f"basename $PWD; {DESCRIBE}"), sorted(spawned["warnings"])
        assert run_in(home, f"on-{host}", "echo $AGENT_FLEET_PORT").split()[0] == str(spawned["workspace"]["port"])
        assert not names(home, f"on-{host}")
    description, warnings = seen["host2"]
    assert seen["host2"] == seen["home"]
    for expected in ("user.name=Ada", "remote.fork.url", "refs/tags/light", "vendor/library/README.md", "ready"):
        assert expected in description
    assert description.startswith("app\n") and "./far" not in description and "leads out" in str(warnings)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["--depth=1", "--filter=blob:none", "--filter=tree:0", "sha256"])
def test_unusual_repositories_can_be_worked_in_synced_and_landed(fleet, kind):
    home = fleet.home
    commit_as_user(home, "old", "x")
    if kind == "sha256":
        home.git("init", "-q", "--object-format=sha256", home.home / "long")
        home.repo = home.home / "long"
        commit_as_user(home, "old", "x")
    else:
        home.git("config", "uploadpack.allowFilter", "true")
        home.git("clone", "-q", kind, home.repo.as_uri(), f"{home.repo}-thin")
        home.repo = Path(f"{home.repo}-thin")
    fleet.build("one", f"grep x old && git log --oneline && {commit('a')}; touch b")
    commit_as_user(home, "teammate", "new\n")
    home.ok("sync", "one")
    home.ok("land", "one", "--mode=direct")
    assert {"a", "b", "old", "teammate"} <= set(files(home))


@pytest.mark.full
def test_a_turn_that_changes_nothing_is_saved_without_a_sandbox(fleet):
    home = fleet.home
    fleet.build("one", "echo x >a")
    assert names(home, "one") == ["a"]
    folder = fleet.folder(fleet.host1, fleet.record("one"))
    # Each snapshot's sandbox borrows the cache from this folder, which changes the folder's time.
    before = folder.parent.stat().st_mtime_ns
    home.ok("ask", "one", "hello")
    assert names(home, "one") == ["a"] and fleet.record("one").saved_turns == 2
    assert folder.parent.stat().st_mtime_ns == before
    (folder / "b").touch()
    assert names(home, "one") == ["a", "b"] and folder.parent.stat().st_mtime_ns != before


@pytest.mark.full
def test_spawns_at_once_send_the_objects_once(fleet):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: fleet.build(name, "git fsck --no-dangling"), ["one", "two", "three"]))
    assert len(list(fleet.mirror(fleet.host1).glob("objects/pack/*.pack"))) == 1


@pytest.mark.full
def test_a_spawn_that_cannot_have_a_remote_workspace_is_refused_with_the_fix(fleet):
    home = fleet.home
    (home.home / "plain").mkdir()
    assert "git init" in home.fails("spawn", "--host=host1", cwd=home.home / "plain")["error"]["hint"]
    assert "leave --no-worktree out" in home.fails("spawn", "--host=host1", "--no-worktree", status=2)["error"]["hint"]
    configure(home, hosts={"default": "host2"})
    home.ok("spawn", "--id=far")
    assert fleet.record("far").host == "host2"
    home.ok("ask", "far", "hello")
    build(home, "near", "true", "--host=home")
    home.ok("stop", "far", "near")
    assert "made for other hosts" in home.fails("spawn", "--id=far", "--host=home", status=2)["error"]["message"]
    assert "use --host home" in home.fails("spawn", "--id=near", "--host=host1", status=2)["error"]["hint"]


@pytest.mark.full
@pytest.mark.parametrize("strategy", ["squash", "rebase", "merge"])
def test_a_conflict_is_resolved_on_the_host_and_the_work_lands_twice(fleet, strategy):
    home, flags = fleet.home, ["--mode=direct", f"--strategy={strategy}"]
    fleet.build("one", commit("a", "worker"), without_retries(home))
    commit_as_user(home, "a", "teammate\n")
    assert home.fails("land", "one", *flags)["error"]["code"] == "conflict"
    target = f"origin/{git(home, 'branch', '--show-current')}"
    resolve = f"git reset -q --hard {target}" if strategy == "rebase" else f"git merge {target}"
    run_in(home, "one", f"{resolve}; {commit('a', 'both')}; touch uncommitted")
    home.ok("land", "one", *flags)
    assert (home.repo / "a").read_text() == "both\n"
    run_in(home, "one", "echo more >b")
    assert names(home, "one") == ["b"]
    home.ok("spawn", "--review=one", "--id=critic")
    home.ok("land", "one", *flags)
    assert files(home) == ["README.md", "a", "b", "uncommitted"]


@pytest.mark.full
def test_a_landing_sends_a_failed_check_back_to_its_worker(fleet):
    home = fleet.home
    stages(home, one="grep -q 'could not be landed' ~/prompt && echo 2 >a || echo 1 >a")
    roles.give(home, "mender", reintegration={"auto_rebase_retry_limit": 1})
    home.ok("spawn", "--id=the-one", "--host=host1", "--role=mender", "stage")
    home.ok("wait", "the-one")
    home.ok("land", "the-one", "--mode=direct", "--check=grep 2 a")
    assert (home.repo / "a").read_text() == "2\n"


@pytest.mark.full
def test_a_branch_and_a_checkout_get_the_work_and_the_user_s_commits_go_back(fleet):
    home = fleet.home
    fleet.build("one", commit("a", "worker"))
    home.ok("land", "one", "--mode=artifact_only")
    assert subjects(home, "fleet/one") == ["Add a", "Start"]
    run_in(home, "one", commit("b"))
    worktree = Path(home.ok("checkout", "one")["path"])
    (worktree / "b").write_text("mine\n")
    home.git("commit", "-qam", "Correct b", cwd=worktree)
    run_in(home, "one", commit("b", "again"))
    assert home.ok("sync", "one")["outcome"] == "sent_to_worker"
    home.ok("wait", "one")
    assert "mine" in run_in(home, "one", f"git show {git(home, 'rev-parse', 'HEAD', cwd=worktree)}:b")


@pytest.mark.full
@pytest.mark.parametrize(("setting", "machine"), [("home", "home"), ("auto", "host1"), ("host2", "host2")])
def test_checks_and_commit_hooks_run_where_the_config_says(fleet, setting, machine):
    home = fleet.home
    in_project(home, ".git/hooks/helper", "#!/bin/sh\n! git diff --cached | grep TODO\n", executable=True)
    in_project(home, ".git/hooks/pre-commit", '#!/bin/sh\n"$(dirname "$0")/helper"\n', executable=True)
    in_project(home, ".env", "copied\n")
    integration = {"hooks": True, "checks": ["grep copied .env && test -e set-up && echo $PWD"]}
    settings = {"integration": integration, "copy": [".env"], "setup": ["touch set-up"]}
    configure(home, hosts={"checks": setting}, projects={str(home.repo): settings})
    fleet.build("one", commit("a", "TODO"), without_retries(home))
    assert "pre-commit hook" in home.fails("land", "one", "--mode=direct")["error"]["message"]
    run_in(home, "one", commit("a", "done"))
    check = home.ok("land", "one", "--mode=direct")["landing"]["checks"][0]
    assert check["output"].split()[-1].startswith(f"{fleet.machines.named(machine).home}/")
    assert not list(fleet.host2.path(str(fleet.layout(fleet.host2).state)).glob("workspaces/*"))


@pytest.mark.full
def test_a_local_worker_s_checks_can_run_on_a_host_that_exists(fleet):
    home = fleet.home
    configure(home, hosts={"checks": "hots2"})
    build(home, "one", commit("a"))
    assert "host2" in home.fails("land", "one", "--mode=direct", "--check=true")["error"]["hint"]
    configure(home, hosts={"checks": "host2"})
    [check] = home.ok("land", "one", "--mode=direct", "--check=pwd")["landing"]["checks"]
    assert check["output"].startswith("/home/other/")


@pytest.mark.full
def test_a_secret_of_the_host_s_does_not_land_even_after_a_move(fleet):
    home, secret = fleet.home, "a-secret-that-only-the-host-has"
    environment = fleet.host1.path(str(fleet.layout(fleet.host1).environment_file))
    original = environment.read_text()
    environment.write_text(json.dumps({**json.loads(original), "DEPLOY_TOKEN": secret}))
    try:
        fleet.build("one", f"printf %s%s {secret[:10]} {secret[10:]} >settings")
    finally:
        environment.write_text(original)
    home.ok("stop", "one")
    home.ok("spawn", "--id=one", "--host=host2")
    for command in (["land", "one", "--mode=direct"], ["checkout", "one"]):
        assert "settings holds one of the worker's secrets" in home.fails(*command)["error"]["message"]
    home.ok("spawn", "--review=one", "--id=critic")
    home.ok("wait", "critic")
    prompts = home.ok("ask", "critic", "recall")["reply"]
    assert "settings" in prompts and secret not in prompts


@pytest.mark.full
def test_a_fork_gets_the_commits_and_the_uncommitted_files(fleet):
    home = fleet.home
    fleet.build("one", f"{commit('a')}; echo y >b")
    home.ok("fork", "one", "--id=two")
    assert run_in(home, "two", "git log --format=%s; git status -s; touch c") == "Add a\nStart\n?? b\nstatus 0\n"
    assert names(home, "one") == ["a", "b"] and names(home, "two") == ["a", "b", "c"]
    home.ok("land", "two", "--mode=direct")
    assert home.ok("land", "one", "--mode=direct")["landing"]["outcome"] == "nothing"


@pytest.mark.full
def test_a_reviewer_reads_the_workspace_on_its_host(fleet):
    home = fleet.home
    fleet.build("one", "echo first >a", host="host2")
    home.ok("spawn", "--review=one", "--id=critic")
    home.ok("wait", "critic")
    assert "+first" in home.ok("ask", "critic", "recall")["reply"]
    assert run_in(home, "critic", "cat a; touch b 2>/dev/null") == "first\nstatus 1\n"
    elsewhere = home.fails("spawn", "--review=one", "--id=far", "--host=host1")
    assert "its workspace is on host2" in elsewhere["error"]["message"]


@pytest.mark.full
def test_the_stages_of_a_pipeline_share_a_workspace_which_is_released_after_the_landing(fleet):
    home = fleet.home
    stages(home, left="echo l >left", right="echo r >right", tester=f"test -e left -a -e right -a -e early && {PASS}")
    steps = [{"name": "early", "run": "touch early"}, {"parallel": ["left", "right"]}, "tester"]
    file = home.write("pipeline.json", {"stages": [*steps, {"name": "late", "run": "cat left right"}]})
    run = home.ok("pipeline", "run", file, "stage", "--host=auto", "--mode=direct")["run"]
    assert run["state"] == "done" and {"early", "left", "right"} <= set(files(home))
    for host in fleet.machines.hosts:
        eventually(lambda host=host: not list(host.path(str(fleet.layout(host).state)).glob("workspaces/*")))


@pytest.mark.full
def test_best_of_compares_candidates_on_hosts(fleet):
    home = fleet.home
    stages(home, tiny="echo right >answer", judge="echo 'RECOMMEND: try-tiny'", **{"2": "echo wrong >answer"})
    flags = ["--id=try", "--host=auto", "--best-of=tiny,tiny", "--judge=critic", "--check=grep -q right answer"]
    view = home.ok("run", *flags, "stage")["bestOf"]
    assert [each["outcome"] for each in view["candidates"]] == ["passed", "failed"]
    assert view["recommended"] == "try-tiny" and fleet.record("try-tiny").host
    home.ok("land", "try-tiny", "--mode=direct")
    assert (home.repo / "answer").read_text() == "right\n"


@pytest.mark.full
def test_a_role_s_completion_and_hooks_run_on_the_host(fleet):
    home = fleet.home
    hooks = {"before_reintegration": [roles.hook("echo hooked >from-hook")]}
    roles.give(home, "finisher", completion={"files": ["report"]}, hooks=hooks)
    fleet.build("one", commit("a"), "--role=finisher")
    assert "report does not exist" in inside(home, "one", "complete", "--summary=Add a")["error"]["message"]
    run_in(home, "one", "touch report")
    inside(home, "one", "complete", "--summary=Add a")
    assert files(home, "fleet/one") == ["README.md", "a", "from-hook", "report"]


@pytest.mark.full
def test_a_landed_workspace_is_released_restored_and_at_last_deleted_with_its_mirror(fleet):
    home, host = fleet.home, fleet.host1
    project(home, setup=["true"], teardown=["false"])
    fleet.build("one", f"{commit('a')}; echo y >b")
    folder = fleet.folder(host, fleet.record("one"))
    home.ok("stop", "one")
    assert home.fails("forget", "one", "--acknowledge")["error"]["code"] == "unlanded_work"
    home.ok("land", "one", "--mode=direct")
    [released] = [each for each in home.ok("cleanup", "--execute")["actions"] if each["kind"] == "workspace"]
    assert "teardown of one failed" in str(released["warnings"]) and not folder.exists()
    assert names(home, "one", "--all") == ["a", "b"]

    home.ok("spawn", "--id=one")
    assert run_in(home, "one", "git log --format=%s; git status -s") == "Add a\nStart\n?? b\nstatus 0\n"
    home.ok("stop", "one")
    os.utime(fleet.mirror(host), (0, 0))
    assert fleet.mirror(host).name not in str(home.ok("cleanup")["actions"])
    home.ok("prune", "--acknowledge")
    assert not folder.exists() and not git(home, "for-each-ref", "refs/agent-fleet")
    os.utime(fleet.mirror(host), (0, 0))
    (folder.parent.with_name("0123456789ab") / "left").mkdir(parents=True)
    home.ok("cleanup", "--execute")
    assert not fleet.mirror(host).exists() and not folder.parent.with_name("0123456789ab").exists()


@pytest.mark.parametrize("how", only_in_full("moved", "deleted"))
def test_a_workspace_is_made_again_from_its_last_checkpoint(fleet, how):
    home = fleet.home
    commit_as_user(home, ".gitignore", "ignored\n")
    work = f"{commit('a')}; echo s >a; git stash -q; git rm -q README.md; echo y >b; chmod +x b; touch ignored"
    fleet.build("one", work)
    assert names(home, "one") == ["README.md", "a", "b"]
    home.ok("stop", "one")
    old_folder = fleet.folder(fleet.host1, fleet.record("one"))
    if how == "deleted":
        shutil.rmtree(old_folder)
    home.ok("spawn", "--id=one", *(["--host=host2"] if how == "moved" else []))
    found = run_in(home, "one", "git log -1 --format=%s; git status -s --ignored; test -x b")
    assert found == "Add a\n D README.md\n?? b\nstatus 0\n"
    assert "a stash" in str(home.status("one")["warnings"]) and old_folder.exists() == (how == "deleted")
    home.ok("undo", "one", "--turn=0")
    assert not names(home, "one")


@pytest.mark.full
def test_a_pull_request_is_opened_from_home_and_a_colleague_s_commit_goes_back_to_the_host(fleet, github):
    home = fleet.home
    fleet.build("one", commit("a"))
    assert home.ok("land", "one", "--mode=pr_review")["landing"]["pullRequest"]["number"] == 1
    branch = github.pulls[0]["head"]["ref"]
    colleague = home.home / "colleague"
    home.git("clone", "-q", "--branch", branch, github.remote, colleague)
    (colleague / "theirs").touch()
    for words in (["add", "theirs"], ["commit", "-qm", "Add theirs"], ["push", "-q"]):
        home.git(*words, cwd=colleague)
    assert home.ok("sync", "one")["outcome"] == "synced"
    assert run_in(home, "one", f"test -e theirs && {commit('b')}") == "status 0\n"
    home.ok("land", "one", "--mode=pr_review")
    assert git(home, "ls-tree", "--name-only", branch, cwd=github.remote).split() == ["README.md", "a", "b", "theirs"]
