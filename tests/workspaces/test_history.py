"""One landing with all that a team asks of its history. The other files of this folder go through each part."""

from tests.support.signing import sign_with_ssh, signatures
from tests.support.work import build, commit, commit_as_user, git, project, subjects


def test_the_worker_s_commits_land_rebased_signed_and_past_the_hooks(tiny):
    sign_with_ssh(tiny)
    project(tiny, integration={"strategy": "rebase", "hooks": True})
    build(tiny, "one", f"{commit('a')}; {commit('b')}; touch c")
    commit_as_user(tiny, "mine", "x")
    tiny.write("project/.git/hooks/commit-msg", '#!/bin/sh\nhead -n 1 "$1"\n').chmod(0o755)
    landed = tiny.ok("land", "one", "--mode=direct", "--summary=Add the rest")["landing"]
    assert landed["checks"][0]["output"].splitlines() == ["Add a", "Add b", "Add the rest"]
    assert subjects(tiny) == ["Add the rest", "Add b", "Add a", "Change mine by hand", "Start"]
    assert signatures(tiny, "HEAD") == "GGGGN" and not git(tiny, "status", "-s") and landed["warnings"] == []
