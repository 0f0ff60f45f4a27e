"""What a landing sends back to its worker, or stops to ask a person about."""

import json

import pytest

from tests.support.marks import only_in_full
from tests.support.steps import inside
from tests.support.work import build, commit, commit_as_user, git, project, run_in, subjects

SECRET = "sk-only-for-the-worker-91c4"
MARKERS = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> other\n"


@pytest.mark.full
def test_committed_conflict_markers_go_back_to_the_worker(tiny):
    target = git(tiny, "branch", "--show-current")
    commit_as_user(tiny, "about-conflicts", MARKERS)
    build(tiny, "one", f"{commit('README.md', 'theirs')}; git mv about-conflicts moved; echo more >>moved")
    commit_as_user(tiny, "README.md", "ours\n")
    assert tiny.fails("land", "one", "--mode=direct", "--dry-run")["error"]["code"] == "conflict"
    run_in(tiny, "one", f"git commit -qam Move; git merge origin/{target}; git commit -qam Merge")
    error = tiny.fails("land", "one", "--mode=direct")["error"]
    assert error["message"] == "the work has new conflict markers:\n- README.md" and len(subjects(tiny)) == 3
    assert "conflict markers" in json.loads(tiny.ok("ask", "one", "recall")["reply"])["prompts"][-1]
    run_in(tiny, "one", "echo both >README.md")
    assert tiny.ok("land", "one", "--mode=direct")["landing"]["outcome"] == "merged"


@pytest.mark.full
def test_packages_a_huge_file_and_a_secret_wait_for_a_person(tiny):
    files = "mkdir -p web/node_modules/x env; touch web/node_modules/x/a env/pyvenv.cfg; truncate -s 60M huge"
    build(tiny, "one", f"{files}; echo key=$DEPLOY >settings", f"--env=DEPLOY={SECRET}", verb="run")
    error = tiny.fails("land", "one", "--mode=direct")["error"]
    assert error["code"] == "needs_review" and SECRET not in json.dumps(error) and subjects(tiny) == ["Start"]
    assert error["message"].splitlines()[1:] == [
        "- env holds installed packages or build output",
        "- web/node_modules holds installed packages or build output",
        "- huge has 60 MB",
        "- settings holds one of the worker's secrets",
    ]
    assert error["hint"].endswith("agent_fleet land one --mode direct --allow packages,large,secrets")
    assert not any(SECRET.encode() in path.read_bytes() for path in tiny.paths.workspaces.glob("*/*.json"))
    tiny.fails("land", "one", "--allow=everything", status=2)
    project(tiny, integration={"allow": "packages"})
    hint = tiny.fails("land", "one", "--allow=large", "--check=make test")["error"]["hint"]
    assert hint.endswith("'--check=make test' --allow=large --allow secrets")
    assert len(tiny.ok("land", "one", "--mode=direct", "--allow=large", "--allow=secrets")["landing"]["warnings"]) == 3
    tiny.ok("run", "--id=one", "shell touch later; echo done")
    assert tiny.ok("land", "one", "--mode=direct")["landing"]["warnings"] == []


@pytest.mark.parametrize(
    ("command", "found"),
    [
        (f"{commit('a', '$DEPLOY')}; {commit('a')}", "a (in an earlier commit) holds"),
        *only_in_full(("echo x >a; git add a; git commit -qm $DEPLOY", "a commit message holds")),
    ],
)
def test_a_branch_is_searched_with_its_history(tiny, command, found):
    build(tiny, "one", command, f"--env=DEPLOY={SECRET}")
    assert found in tiny.fails("land", "one")["error"]["message"]


@pytest.mark.full
def test_what_the_project_already_has_is_no_concern_and_no_worker_can_allow_more(tiny):
    tiny.write("project/node_modules/vendored.js", "")
    tiny.git("add", ".")
    commit_as_user(tiny, "sample.env", f"DEPLOY={SECRET}\n")
    build(
        tiny, "one", "touch node_modules/more.js; cp sample.env other.env; echo >>other.env", f"--env=DEPLOY={SECRET}"
    )
    assert tiny.ok("land", "one")["landing"]["warnings"] == []
    tiny.ok("spawn", "--id=lead", "--scope=project_controller")
    inside(tiny, "lead", "run", "--worktree", "--id=child", "shell truncate -s 60M huge")
    assert inside(tiny, "lead", "land", "child", "--allow=large")["error"]["code"] == "forbidden"
