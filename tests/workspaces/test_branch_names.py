"""`--branch` and `integration.branch` name the branch, and never take one that holds something else."""

import pydantic
import pytest

from fleet.config.fields import is_branch_name
from fleet.config.keys import Integration
from fleet.workspaces.git import Git
from tests.support.github import GitHub
from tests.support.work import build, commit, git, project, run_in, subjects


def test_a_name_is_refused_if_git_refuses_it(user):
    names = ["a/b", "é", "a b", "a..b", "a.lock", "a.lock/b", "a/.b", "a/", "a.", "a//b", "a@{1}", "a\\b", "-a", "HEAD"]
    source = Git(user.repo, user.env)
    for name in names:
        assert is_branch_name(name) == (source.maybe("check-ref-format", "--branch", name) is not None), name


@pytest.mark.parametrize("template", ["main", "{title}", "x/{name}", "{id.real}", "{id} x", "{id}/{"])
def test_a_template_is_checked_with_the_config(template):
    with pytest.raises(pydantic.ValidationError):
        Integration(branch=template)


@pytest.mark.full
def test_a_local_branch(tiny):
    main = git(tiny, "branch", "--show-current")
    project(tiny, integration={"branch": "agents/{id}-{title}"})
    build(tiny, "one", commit("a", message="Add the café: menu!"))
    for name in (main, f"{main}/x", "a b", ""):
        tiny.fails("land", "one", f"--branch={name}", status=2)
    assert subjects(tiny) == ["Start"]
    assert tiny.ok("land", "one")["landing"]["branch"] == "agents/one-add-the-cafe-menu"
    assert tiny.ok("land", "one", "--branch=menu")["landing"]["branch"] == "menu"
    run_in(tiny, "one", commit("b"))
    tiny.ok("land", "one")
    assert subjects(tiny, "menu")[0] == "Add b" and tiny.status("one")["workspace"]["branch"] == "menu"
    assert (
        "--branch has no effect" in tiny.ok("land", "one", "--mode=direct", "--branch=other")["landing"]["warnings"][0]
    )


@pytest.mark.full
def test_a_pull_request_keeps_its_branch_and_no_other_work_replaces_it(tiny):
    hub, main = GitHub(tiny), git(tiny, "branch", "--show-current")
    project(tiny, integration={"branch": "agents/{id}", "defaultIntent": "pr_review"})
    build(tiny, "one", commit("a"))
    build(tiny, "two", commit("b"))
    tiny.ok("land", "one", "--branch=feature/a")
    run_in(tiny, "one", commit("c"))
    assert tiny.ok("land", "one")["landing"]["commit"] == hub.tip("feature/a")
    for name in ("feature/a", main):
        tiny.fails("land", "two", f"--branch={name}", status=2)
    for _ in range(2):
        tiny.ok("land", "two")
    assert [pull["head"]["ref"] for pull in hub.pulls] == ["feature/a", "agents/two"]


@pytest.mark.full
def test_a_spawn_names_the_branch_before_the_template(tiny):
    hub, main = GitHub(tiny), git(tiny, "branch", "--show-current")
    project(tiny, integration={"branch": "agents/{id}"})
    for name in (main, "a b"):
        tiny.fails("spawn", f"--branch={name}", status=2)
    assert build(tiny, "one", commit("a"), "--branch=feature/a")["branch"] == "feature/a"
    assert tiny.ok("land", "one")["landing"]["branch"] == "feature/a"
    assert tiny.ok("land", "one", "--mode=pr_review")["landing"]["commit"] == hub.tip("feature/a")
