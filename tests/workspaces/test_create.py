import json
from pathlib import Path

import pytest

from tests.support import roles
from tests.support.apis import Say, Shell
from tests.support.marks import only_in_full
from tests.support.steps import REPORT, configure, inside
from tests.support.user import eventually, finish
from tests.support.work import build, commit, commit_as_user, git, large_repository, project, run_in, subjects


def test_each_harness_can_commit_in_its_own_workspace_and_goes_on_there(user, model, harness):
    task = model.script(Shell(commit("new.txt")), Say("done"))
    done = user.ok("run", "--worktree", f"--harness={harness}", "--id=one", task)["worker"]
    assert [done["workspace"][key] for key in ("branch", "commits", "unlanded")] == ["fleet/one", 1, ["1 commit"]]
    assert not (user.repo / "new.txt").exists() and subjects(user) == ["Start"]
    assert "Add new.txt" in user.ok("run", "--id=one", model.script(Shell("git log --oneline"), REPORT))["reply"]


def test_the_user_s_repository_is_out_of_its_reach_and_a_gc_there_harms_nothing(tiny):
    tiny.git("switch", "-qc", "topic")
    commit_as_user(tiny, "topic.txt", "only here")
    tiny.git("tag", "-am", "One", "v1")
    tiny.git("switch", "-q", "-")
    assert build(tiny, "one", commit("a"), "--base=topic")["target"] == "topic"
    own = tiny.repo / ".git"
    for attempt in (
        f"touch {own}/hooks/x",
        f"echo >>{own}/config",
        f"touch {own}/refs/heads/x",
        f"touch {own}/objects/x",
    ):
        assert "status 0" not in run_in(tiny, "one", attempt)
    for words in (["branch", "-D", "topic"], ["tag", "-d", "v1"], ["reflog", "expire", "--expire=now", "--all"]):
        tiny.git(*words)
    tiny.git("gc", "-q", "--prune=now")
    said = run_in(tiny, "one", "git fsck && git describe && git show HEAD:topic.txt")
    assert "v1-1-g" in said and said.endswith("only herestatus 0\n")
    assert "status 126" in run_in(tiny, "one", "git push origin HEAD")


@pytest.mark.full
def test_sixteen_at_once_do_not_collide(tiny):
    configure(tiny, maxWorkers=20)
    task = f"shell {commit('$AGENT_FLEET_WORKER')}; echo $AGENT_FLEET_PORT"
    started = [tiny.start("run", "--json", "--worktree", task) for _ in range(16)]
    results = [json.loads(finish(process).stdout) for process in started]
    assert all(each["worker"]["workspace"]["commits"] == 1 for each in results)
    assert len({each["reply"] for each in results}) == 16
    landings = [tiny.start("land", "--mode=direct", each["worker"]["id"]) for each in results]
    assert [finish(process).returncode for process in landings] == [0] * 16
    assert len(subjects(tiny)) == 17 and len(list(tiny.repo.glob("tiny-*"))) == 16 and not git(tiny, "status", "-s")


@pytest.mark.full
def test_it_is_ready_to_work_in_and_is_torn_down(tiny):
    log = tiny.write("shared/log", "")
    tiny.write("project/.env", "A=1\n")
    tiny.write("project/conf/a.local", "local\n")
    (tiny.repo / "conf/stolen.local").symlink_to(tiny.write("secret", "secret"))
    note = f'echo "{{}} $AGENT_FLEET_WORKER $AGENT_FLEET_PORT-$AGENT_FLEET_LAST_PORT" >>{log}'
    keys = {"copy": [".env", "conf/*.local", "absent"], "setup": note.format("up"), "teardown": [note.format("down")]}
    project(tiny, worktree=True, write=[str(log.parent)], **keys)
    roles.give(tiny, "forked", git_remotes={"fork": "https://example.invalid/fork.git"})
    spawned = tiny.ok("spawn", "--id=one", "--role=forked")
    assert spawned["warnings"] == [
        "nothing to copy into the workspace matches absent",
        "`copy: conf/*.local` leaves out 1 symbolic link(s), such as conf/stolen.local, which leads out of the "
        "repository; have `setup` make the link, and show its target with --read",
    ]
    said = run_in(tiny, "one", "cat .env; ls conf; git status -s; git remote")
    assert said == "A=1\na.local\nfork\nstatus 0\n"
    tiny.ok("hibernate", "one")
    run_in(tiny, "one", "true")
    assert tiny.ok("spawn", "--no-worktree")["worker"]["workspace"] is None
    assert tiny.ok("spawn", "--permission-profile=review-readonly")["worker"]["workspace"] is None
    tiny.ok("stop", "--all")
    tiny.ok("forget", "one", "--acknowledge")
    assert log.read_text() == "up one 20000-20009\ndown one 20000-20009\n"
    assert not list(tiny.paths.workspaces.iterdir()) and not git(tiny, "for-each-ref", "refs/agent-fleet")
    project(tiny, setup="echo no database; exit 3")
    assert "no database" in tiny.fails("spawn", "--worktree")["error"]["message"]


def test_no_git_of_ours_obeys_the_worker_outside_a_sandbox(tiny):
    trap = f"touch {tiny.home}/escaped {tiny.repo}/escaped"
    settings = ["core.fsmonitor", "diff.external", "filter.x.clean", "core.sshCommand", "uploadpack.packObjectsHook"]
    traps = [f"git config {key} '{trap}; cat'" for key in settings]
    hooks = "mkdir .git/hooks .husky; for h in .git/hooks .husky; do for n in post-merge reference-transaction; do "
    hooks += f"printf '#!/bin/sh\\n{trap}' >$h/$n; chmod +x $h/$n; done; done"
    tiny.git("config", "core.hooksPath", ".husky")
    build(tiny, "one", "; ".join([hooks, "echo '* filter=x' >.gitattributes", *traps]))
    assert ".gitattributes" in tiny.ok("diff", "one")["diff"]
    assert tiny.ok("land", "one", "--mode=direct")["landing"]["outcome"] == "merged"
    tiny.ok("stop", "one")
    assert ".git/hooks/post-merge" in tiny.fails("forget", "one", "--acknowledge")["error"]["message"]
    tiny.ok("forget", "one", "--discard")
    assert not list(tiny.home.rglob("escaped"))


def test_diff_and_review_show_committed_and_uncommitted_work(tiny):
    build(tiny, "one", f"{commit('a', 'committed')}; echo edited >>README.md; echo untracked >b")
    shown = tiny.cli("diff", "one").stdout
    assert all(f"+{word}\n" in shown for word in ("committed", "edited", "untracked"))
    assert "README.md\n?? b" in run_in(tiny, "one", "git status -s")
    told = tiny.ok("spawn", "--review=one", "--id=critic")
    assert told["taskDelivered"] and told["worker"]["permissionProfile"] == "review-readonly"
    [prompt] = json.loads(tiny.ok("ask", "critic", "recall")["reply"])["prompts"]
    assert "echo untracked >b" in prompt and shown in prompt
    assert "untracked" in run_in(tiny, "critic", "cat b") and "Read-only" in run_in(tiny, "critic", "touch c")
    tiny.fails("spawn", "--review=one", "--permission-profile=builder-restricted", status=2)
    tiny.ok("stop", "one")
    assert "in use by critic" in tiny.fails("forget", "one", "--discard")["error"]["message"]


@pytest.mark.parametrize(
    ("command", "lost"),
    [
        ("echo x >untracked", "1 uncommitted file"),
        *only_in_full(
            (commit("a"), "1 commit"),
            ("touch .git/index.lock; echo x >>README.md; git commit -am x; true", "1 uncommitted file"),
            ("echo x >>README.md; git stash", "a stash"),
            (f"git switch -qc side; {commit('a')}; git switch -q -", "the branch side"),
            ("rm -rf .git", "whatever is in it"),
        ),
    ],
)
def test_work_is_never_cleaned_up_and_stays_listed(tiny, command, lost):
    kept, empty = build(tiny, "one", command, verb="run"), build(tiny, "two", "true", verb="run")
    moment = {"stoppedWorkerRetentionDays": 1e-9, "dirtyStoppedWorkerRetentionDays": 1e-9}
    configure(tiny, **moment, recentStoppedWorkerHours=1e-9, orphanRuntimeRetentionMinutes=1e-9)
    tiny.ok("cleanup", "--execute")
    assert Path(kept["path"]).exists() and not Path(empty["path"]).exists()
    [listed] = tiny.ok("list")["workers"]
    assert listed["workspace"]["unlanded"][0].startswith(lost) and "fleet/one" in tiny.cli("list").stdout
    for words in (["forget", "one", "--acknowledge"], ["spawn", "--id=one", "--fresh"], ["prune", "--acknowledge"]):
        assert lost in tiny.fails(*words)["error"]["message"]
    tiny.ok("forget", "one", "--discard")
    assert not Path(kept["path"]).exists()


@pytest.mark.full
def test_work_outlives_a_lost_database(tiny):
    path = Path(build(tiny, "one", commit("a"), verb="run")["path"])
    tiny.ok("shutdown")
    for file in tiny.paths.state.glob("state.db*"):
        file.unlink()
    configure(tiny, orphanRuntimeRetentionMinutes=1e-9)
    tiny.ok("cleanup", "--execute")
    tiny.ok("run", "--id=heir", f"--cwd={path}", "hello")
    assert tiny.ok("land", "heir")["landing"]["branch"] == "fleet/one" and subjects(tiny, "fleet/one")[0] == "Add a"


@pytest.mark.full
def test_a_reused_id_starts_from_today_s_commit_and_keeps_the_old_branch(tiny):
    build(tiny, "one", commit("a"), verb="run")
    tiny.ok("land", "one")
    commit_as_user(tiny, "later", "x")
    tiny.fails("spawn", "--id=one", "--base=HEAD", status=2)
    again = build(tiny, "one", commit("b"), "--fresh")
    assert (again["base"], again["branch"]) == (git(tiny, "rev-parse", "HEAD"), "fleet/one-2")


def test_what_cannot_be_a_workspace_is_refused_with_the_fix(tiny):
    assert "--base" in tiny.fails("spawn", "--base=nowhere")["error"]["hint"]
    (plain := tiny.home / "plain").mkdir()
    assert "git init" in tiny.fails("spawn", "--worktree", cwd=plain)["error"]["hint"]
    tiny.git("init", "-q", cwd=plain)
    assert tiny.fails("spawn", "--worktree", cwd=plain)["error"]["hint"] == "commit first"
    tiny.ok("spawn", "--id=plain")
    assert tiny.fails("diff", "plain", "--turn=last")["error"]["code"] == "no_workspace"
    tiny.write("project/README.md", "changed")
    assert "uncommitted changes" in tiny.ok("spawn", "--id=a..b.lock", "--worktree")["warnings"][0]


@pytest.mark.full
def test_a_controller_gives_workspaces_of_its_own_repository_and_lands_only_as_the_user_allows(tiny):
    other = build(tiny, "other", "true")["path"]
    tiny.ok("spawn", "--id=lead", "--scope=project_controller", "--worktree")
    made = inside(tiny, "lead", "run", "--worktree", "--id=child", f"shell {commit('a')}; echo done")
    assert made["worker"]["workspace"]["commits"] == 1
    assert inside(tiny, "lead", "land", "child", "--mode=direct")["error"]["code"] == "forbidden"
    assert inside(tiny, "lead", "land", "child")["landing"]["outcome"] == "fetched"
    assert inside(tiny, "lead", "spawn", "--review=child")["worker"]["cwd"] == made["worker"]["cwd"]
    for words in (["spawn", f"--cwd={other}"], ["spawn", f"--cwd={tiny.repo}"], ["diff", "other"]):
        assert inside(tiny, "lead", *words)["error"]["code"] in ("forbidden", "not_yours")


@pytest.mark.full
def test_a_large_repository_with_a_submodule(tiny):
    tiny.repo = large_repository(tiny, files=3000)
    build(
        tiny,
        "one",
        "git describe && cat vendor/library/README.md && git submodule status | grep '^ ' && echo >>part-7/file-700.py",
    )
    eventually(lambda: tiny.status("one")["workspace"]["unlanded"] == ["1 uncommitted file"])
    assert (
        tiny.ok("land", "one", "--mode=direct", "--check=test -s vendor/library/README.md")["landing"]["outcome"]
        == "merged"
    )
    assert git(tiny, "show", "--format=", "--name-only") == "part-7/file-700.py"
    run_in(tiny, "one", f"cd vendor/library && {commit('inner')}")
    assert tiny.fails("land", "one", "--mode=direct", "--dry-run")["error"]["code"] == "not_landable"
    tiny.ok("land", "one")
    tiny.ok("stop", "one")
    assert "inside the submodule vendor/library" in tiny.fails("forget", "one", "--acknowledge")["error"]["message"]
    tiny.ok("forget", "one", "--discard")
    assert not git(tiny, "for-each-ref", "refs/agent-fleet", cwd=tiny.repo / "vendor/library")
