"""`diff`, `undo`, `sync` and `checkout`."""

import json
import re
import shutil
from pathlib import Path

import pytest

from fleet.cli import pager
from fleet.workspaces import checkpoints
from tests.daemon.test_kills import rows
from tests.support.apis import Say, Shell
from tests.support.github import GitHub
from tests.support.steps import configure
from tests.support.terminal import Terminal
from tests.support.user import eventually
from tests.support.work import build, commit, commit_as_user, git, project, run_in, subjects, use_git
from tests.workspaces.test_sparse import make_sparse

# A worker in the user's own checkout cannot change these.
GUARDED = (".agent-fleet/notes.md", ".claude/notes.md")
OTHER_GITS = pytest.mark.parametrize("version", ["old", "new"])


def lines(user, *flags):
    return re.findall(r"(?m)^[-+]\w+$", user.ok("diff", "one", *flags)["diff"])


def names(user, *flags):
    return user.ok("diff", "one", "--name-only", *flags)["diff"].split()


def code(user, *words):
    return json.loads(user.cli(*words, "--json").stdout)["error"]["code"]


def status(user):
    return run_in(user, "one", "git status --porcelain").splitlines()[:-1]


def prompts(user):
    user.ok("ask", "one", "go on")  # The next prompt can recall only those before it.
    return user.ok("ask", "one", "recall")["reply"]


def commit_in(user, folder, name, text):
    (folder / name).write_text(f"{text}\n")
    user.git("add", name, cwd=folder)
    user.git("commit", "-qm", f"Change {name} in a worktree", cwd=folder)


def test_a_turn_is_shown_undone_synced_and_checked_out(tiny):
    root = Path(build(tiny, "one", f"{commit('a', 'first')}; echo loose >b")["path"])
    tiny.ok("ask", "one", f"shell rm b; {commit('a', 'second')}; echo done")
    assert lines(tiny, "--turn=last", "a") == ["-first", "+second"]
    assert tiny.ok("undo", "one")["files"] == 2
    assert [(root / name).read_text() for name in "ab"] == ["first\n", "loose\n"]
    commit_as_user(tiny, "c", "mine\n")
    synced = tiny.ok("sync", "one")
    assert (synced["outcome"], synced["workspace"]["uncommitted"]) == ("synced", 1) and (root / "c").exists()
    folder = Path(tiny.ok("checkout", "one")["path"])
    assert git(tiny, "ls-files", cwd=folder).split() == ["README.md", "a", "b", "c"]
    assert re.search("used undo.*before turn 2.*merged 1 new commit", prompts(tiny))


@pytest.mark.full
def test_each_harness_has_its_turns_counted_and_hears_of_an_undo(user, model, harness):
    user.ok("spawn", "--worktree", f"--harness={harness}", "--id=one")
    for name in "ab":
        user.ok("ask", "one", model.script(Shell(commit(name)), Say("done")))
    assert "before turn 2" in user.ok("undo", "one")["summary"] and names(user) == ["a"]
    user.ok("ask", "one", model.script(Say("noted")))
    assert any("Your manager used undo" in str(request.conversation) for request in model.requests)


def test_flags_that_make_no_sense_are_refused(services):
    for words in ("diff --turn=x", "diff --stat --name-only", "diff --all --turn=1", "undo --list --turn=1"):
        assert services.fails(*words.split(), "one", status=2)["error"]["code"] == "usage"


def test_a_changed_line_that_looks_like_a_heading_gets_the_colour_of_a_change():
    patch = ["diff --git a/a b/a", "--- a/a", "@@ -1 +1 @@", "--- a", "+++ b", " same", "diff --git a/b b/b"]
    colours = [re.match(r"(?:\x1b\[(\d+)m)?", line)[1] for line in pager._coloured_lines("\n".join(patch))]
    assert colours == ["1", "1", "36", "31", "32", None, "1"]


@pytest.mark.full
def test_a_terminal_gets_colour_and_a_pager_but_no_escape_of_the_worker_s(tiny):
    build(tiny, "one", r"printf 'new\033]0;title\007\n' >a")
    with Terminal(tiny, "diff", "one", GIT_PAGER="sed s/^/paged:/") as terminal:
        assert terminal.ends() == 0
    assert b"paged:\x1b[32m+new\\x1b]0;title" in terminal.raw and b"\x1b]0" not in terminal.raw
    with Terminal(tiny, "diff", "one", "--stat", GIT_PAGER="no-such-pager", NO_COLOR="1") as terminal:
        assert terminal.ends() == 0
    assert b"cannot run your pager" in terminal.raw and b"a | 1 +" in terminal.raw and b"\x1b" not in terminal.raw
    assert "+new\x1b]0;title" in tiny.cli("diff", "one").stdout


@pytest.mark.full
@OTHER_GITS
def test_diff_leaves_out_what_the_target_has_however_it_got_there(tiny, version):
    use_git(tiny, version)
    build(tiny, "one", f"mkdir src; {commit('src/a', 'first')}; {commit('b', 'second')}")
    assert names(tiny, "src") == names(tiny, str(tiny.repo / "src/a")) == names(tiny, "*/a") == ["src/a"]
    assert "no change matches" in tiny.ok("diff", "one", "nothing")["warnings"][0]
    assert code(tiny, "diff", "one", "/etc") == "bad_path"
    assert "2 files changed" in tiny.ok("diff", "one", "--stat")["diff"]
    tiny.ok("land", "one")
    tiny.git("cherry-pick", "fleet/one")
    assert names(tiny) == ["src/a"]
    tiny.ok("land", "one", "--mode=direct")
    assert names(tiny) == [] and "nothing is left to land" in tiny.ok("diff", "one")["warnings"][0]
    assert names(tiny, "--all") == ["b", "src/a"]
    run_in(tiny, "one", "echo third >b")
    assert lines(tiny) == ["-second", "+third"]
    commit_as_user(tiny, "b", "mine\n")
    assert lines(tiny) == ["-second", "+third"] and "conflicts with" in tiny.ok("diff", "one")["warnings"][-1]


@pytest.mark.full
@OTHER_GITS
def test_diff_of_the_user_s_own_checkout_changes_nothing_there(tiny, version):
    use_git(tiny, version)
    tiny.write("project/sub/kept", "kept\n")
    tiny.write("project/secret/tracked", "hidden\n")
    tiny.write("project/private", "hidden\n")
    tiny.git("add", ".")
    tiny.git("commit", "-qm", "Add more")
    tiny.write("project/secret/new", "hidden\n")
    tiny.write("project/private", "changed\n")
    hidden = [str(tiny.repo / "secret"), str(tiny.repo / "private")]
    configure(tiny, permissionProfiles={"builder-restricted": {"inaccessiblePaths": hidden}})
    tiny.ok("run", "--id=one", "shell echo new >a; rm kept; echo done", cwd=tiny.repo / "sub")
    before = git(tiny, "status", "--porcelain"), git(tiny, "count-objects")
    assert names(tiny) == ["sub/a", "sub/kept"] and lines(tiny, "sub/a") == ["+new"]
    assert tiny.ok("diff", "one")["workspace"] is None
    assert (git(tiny, "status", "--porcelain"), git(tiny, "count-objects")) == before
    assert {code(tiny, verb, "one") for verb in ("undo", "sync", "checkout")} == {"no_workspace"}


@pytest.mark.full
@OTHER_GITS
def test_undo_restores_commits_and_files_and_can_be_undone(tiny, version):
    use_git(tiny, version)
    commit_as_user(tiny, ".gitignore", "*.log\n.env\n")
    tiny.write("project/.env", "mine\n")
    project(tiny, copy=[".env"], setup="echo made >generated")
    objects = git(tiny, "count-objects")
    workspace = build(tiny, "one", f"{commit('a')}; echo loose >b; echo x >kept.log; echo x >f.log; git add -f f.log")
    root, first = Path(workspace["path"]), workspace["unlanded"]
    second = (
        "rm a b .gitignore; mkdir a; echo x >a/inner; ln -s /etc b; git rm -qf f.log; git add a; git commit -qm Two"
    )
    for command in (second, "true"):  # The second message waits in the queue, so the worker is never idle in between.
        tiny.ok("send", "one", f"shell {command}; echo done")
    tiny.ok("wait", "one")
    assert names(tiny, "--turn=3") == [] and "a/inner" in names(tiny, "--turn=2")
    undone = tiny.ok("undo", "one")
    assert "before turn 2" in undone["summary"] and undone["workspace"]["unlanded"] == first and not undone["warnings"]
    assert all((root / name).is_file() for name in ("a", "b", ".env", "kept.log", "f.log", "generated"))
    tiny.ok("undo", "one")
    assert (root / "a/inner").exists() and (root / "b").is_symlink()
    assert tiny.ok("undo", "one", "--turn=0")["workspace"]["unlanded"] == []
    assert (
        "already" in tiny.ok("undo", "one", "--turn=0")["summary"] and code(tiny, "undo", "one", "--turn=9") == "usage"
    )
    kinds = [each["kind"] for each in tiny.ok("undo", "one", "--list")["checkpoints"]]
    assert kinds == ["start", "turn", "turn", "turn", "undo", "undo", "undo"]
    assert git(tiny, "count-objects") == objects
    tiny.ok("stop", "one")
    tiny.ok("forget", "one", "--acknowledge")
    assert not any(checkpoints.folder_of(tiny.paths, "").iterdir())


@pytest.mark.full
def test_undo_waits_for_rest_and_reaches_a_hibernated_an_ended_and_a_released_worker(tiny):
    root = Path(build(tiny, "one", commit("a"))["path"])
    tiny.ok("send", "one", "hang")
    eventually(lambda: tiny.status("one")["state"] == "working")
    assert code(tiny, "undo", "one") == code(tiny, "sync", "one") == "busy"
    tiny.ok("interrupt", "one")
    run_in(tiny, "one", f"{commit('b')}; git gc -q")
    tiny.ok("hibernate", "one")
    tiny.ok("undo", "one")
    assert tiny.status("one")["state"] == "hibernated" and not (root / "b").exists()
    tiny.ok("land", "one", "--mode=direct")
    tiny.ok("stop", "one")
    assert tiny.status("one")["workspace"]["unlanded"] == []
    tiny.ok("cleanup", "--execute")
    assert not root.exists() and names(tiny, "--turn=3") == ["b"] and names(tiny, "--all") == ["a"]
    assert (Path(tiny.ok("checkout", "one")["path"]) / "a").exists() and not root.exists()
    tiny.ok("undo", "one")
    assert names(tiny) == ["b"]
    tiny.ok("run", "--id=one", "go on")
    assert "before the undo" in tiny.ok("run", "--id=one", "recall")["reply"]


@pytest.mark.full
def test_undo_ends_a_rebase_and_overwrites_nothing_that_it_could_not_bring_back(tiny):
    root = Path(build(tiny, "one", commit("a", "first"))["path"])
    run_in(tiny, "one", f"git switch -qc side HEAD~; {commit('a', 'other')}; git switch -q -; git rebase side")
    assert code(tiny, "sync", "one") == "not_landable"
    tiny.ok("undo", "one")
    assert run_in(tiny, "one", "git status -sb; cat a").split() == ["##", "fleet/one", "first", "status", "0"]
    run_in(tiny, "one", "git rm -q --cached a; echo a >.gitignore; echo only copy >a")
    assert "would be overwritten" in tiny.fails("undo", "one")["error"]["message"]
    assert (root / "a").read_text() == "only copy\n" and (root / ".gitignore").exists()


@pytest.mark.full
@OTHER_GITS
def test_sync_after_a_squash_has_no_false_conflict_and_a_real_one_goes_to_the_worker(tiny, version):
    use_git(tiny, version)
    for name in GUARDED:
        tiny.write(f"project/{name}", "")
        commit_as_user(tiny, name, "# Old\n")
    root = Path(build(tiny, "one", f"{commit('a', 'first')}; echo loose >b")["path"])
    assert tiny.ok("sync", "one")["outcome"] == "up_to_date"
    tiny.ok("land", "one", "--mode=direct")
    run_in(tiny, "one", f"{commit('a', 'second')}; echo later >b")
    commit_as_user(tiny, "c", "mine\n")
    for name in GUARDED:
        commit_as_user(tiny, name, "# New\n")
    assert tiny.ok("sync", "one")["outcome"] == "synced"
    assert status(tiny) == [" M b"] and lines(tiny) == ["-first", "+second", "-loose", "+later"]
    tiny.ok("undo", "one")
    assert not (root / "c").exists() and lines(tiny) == ["-first", "+second", "-loose", "+later"]
    commit_as_user(tiny, "a", "theirs\n")
    tiny.ok("stop", "one")
    assert tiny.ok("sync", "one")["outcome"] == "sent_to_worker"
    tiny.ok("wait", "one")
    target = git(tiny, "branch", "--show-current")
    assert f"git merge origin/{target}" in prompts(tiny) and (root / "a").read_text() == "second\n"
    run_in(tiny, "one", f"git add .; git commit -qm More; git merge -X ours origin/{target}")
    assert tiny.ok("sync", "one")["outcome"] == "up_to_date" and names(tiny) == ["a", "b"]


@pytest.mark.full
def test_sync_brings_a_person_s_commits_from_the_branch_and_the_pull_request(tiny):
    hub, folder = GitHub(tiny), tiny.home / "mine"
    root = Path(build(tiny, "one", f"{commit('a')}; echo loose >b")["path"])
    tiny.ok("land", "one")
    tiny.git("worktree", "add", "-q", folder, "fleet/one")
    commit_in(tiny, folder, "b", "fixed")
    run_in(tiny, "one", commit("c"))
    assert "1 new commit of fleet/one" in tiny.ok("sync", "one")["summary"] and (root / "b").read_text() == "fixed\n"
    tiny.ok("land", "one")
    assert "Change b in a worktree" in subjects(tiny, "fleet/one") and (folder / "c").exists()

    branch = tiny.ok("land", "one", "--mode=pr_review")["landing"]["branch"]
    tiny.git("switch", "-q", "--detach", hub.tip(branch), cwd=folder)
    commit_in(tiny, folder, "d", "suggested")
    tiny.git("push", "-q", "origin", f"HEAD:{branch}", cwd=folder)
    assert f"origin/{branch}" in tiny.ok("sync", "one")["summary"] and names(tiny) == ["a", "b", "c", "d"]
    tiny.ok("land", "one", "--mode=pr_review")
    assert git(tiny, "show", f"{hub.tip(branch)}:d") == "suggested"


@pytest.mark.full
@OTHER_GITS
def test_sync_and_undo_keep_a_sparse_checkout_and_move_a_submodule(tiny, version):
    use_git(tiny, version)
    library = tiny.make_repo("lib")
    tiny.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "api/lib")
    make_sparse(tiny)
    root = Path(build(tiny, "one", "echo changed >api/main.py")["path"])
    commit_in(tiny, tiny.repo / "api/lib", "new", "new")
    tiny.write("project/web/added", "x\n")
    tiny.git("add", "--sparse", "web/added", "api/lib")
    tiny.git("commit", "-qm", "Move on")
    assert tiny.ok("sync", "one")["workspace"]["unlanded"] == ["1 uncommitted file"]
    assert (root / "api/lib/new").exists() and not (root / "web").exists() and status(tiny) == [" M api/main.py"]
    assert tiny.ok("undo", "one")["workspace"]["unlanded"] == ["1 uncommitted file"]
    assert not (root / "api/lib/new").exists() and names(tiny) == ["api/main.py"]
    assert "submodules are empty" in " ".join(tiny.ok("checkout", "one")["warnings"])


@pytest.mark.full
@OTHER_GITS
def test_a_checkout_runs_nothing_of_the_worker_s_and_keeps_the_user_s_edits(tiny, version):
    use_git(tiny, version)
    trap = f"printf '#!/bin/sh\\ntouch {tiny.home}/escaped' >hooks/post-checkout; chmod +x hooks/*"
    tiny.git("config", "core.hooksPath", "hooks")
    root = Path(build(tiny, "one", f"mkdir hooks; {trap}; echo first >a; git config alias.mine status")["path"])
    assert code(tiny, "checkout", "one", str(tiny.home)) == code(tiny, "checkout", "one", str(root / "x")) == "bad_path"
    made = tiny.ok("checkout", "one", "../my review")
    folder = tiny.home / "my review"
    assert made["path"] == str(folder) and "hooks/post-checkout" in made["warnings"][0]
    assert "alias.mine" not in git(tiny, "config", "--list", cwd=folder)
    assert tiny.ok("checkout", "one")["outcome"] == "up_to_date"

    commit_in(tiny, folder, "b", "committed")
    (folder / "README.md").write_text("edited\n")
    run_in(tiny, "one", "echo second >a")
    assert tiny.ok("checkout", "one")["outcome"] == "updated"
    assert [(folder / name).read_text() for name in ("a", "b", "README.md")] == ["second\n", "committed\n", "edited\n"]
    assert "until you commit" in tiny.ok("sync", "one")["warnings"][0] and (root / "b").exists()
    run_in(tiny, "one", "echo other >README.md")
    assert code(tiny, "checkout", "one") == "local_changes" and (folder / "README.md").read_text() == "edited\n"
    shutil.rmtree(folder)
    assert tiny.ok("checkout", "one", str(folder))["outcome"] == "created" and not (tiny.home / "escaped").exists()
    run_in(tiny, "one", "git init -q --bare x; touch x/objects/a x/refs/a")
    assert code(tiny, "checkout", "one") == "needs_review"


@pytest.mark.full
def test_diff_as_a_tool_changes_no_record_and_as_a_command_refreshes_the_counts(tiny):
    root = Path(build(tiny, "one", commit("a"))["path"])
    tiny.ok("undo", "one", "--list")
    (root / "b").write_text("edited between turns\n")
    [log] = checkpoints.folder_of(tiny.paths, "").glob("*/log.json")
    before = rows(tiny, "workspaces"), log.read_text()
    shown = tiny.cli("call", stdin=json.dumps({"action": "diff", "id": "one"})).stdout
    assert "edited between turns" in shown and (rows(tiny, "workspaces"), log.read_text()) == before
    assert tiny.status("one")["workspace"]["files"] == 1
    assert tiny.ok("diff", "one")["workspace"]["files"] == tiny.status("one")["workspace"]["files"] == 2
    (root / ".git/HEAD").write_text("broken")
    assert "cannot read the workspace" in tiny.fails("diff", "one")["error"]["message"]
    assert "cannot be read" in str(tiny.status("one")["workspace"]["unlanded"])
