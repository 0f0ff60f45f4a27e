"""A tiny worker whose pull request is followed, and what became of that pull request."""

from tests.support.github import ME
from tests.support.user import eventually
from tests.support.work import project, stages

# The worker adds a file for its task, and another for each round. It keeps each prompt, which no landing takes.
FIX = r"""n=$(ls | grep -c '^file'); cp ~/prompt .git/prompt-$n; env >.git/env
grep -o '`git merge [^`]*' ~/prompt | tr -d '`' | sed 's|merge origin/|merge -X ours --no-edit origin/|' | sh >/dev/null
echo x >file$n; git add file$n; git commit -qm "Add file $n"
printf '[1] Done, @all.\n[2] Also done.\n'
"""


def script_worker(user, script=FIX, **integration):
    """Commit what a worker whose id ends in `fixer` does in every turn. Call this before `GitHub` copies the branch."""
    stages(user, fixer=script)
    project(user, integration={"followSeconds": 0.2, **integration})


def start_worker(user, name="fixer", *flags):
    """Have such a worker do its first turn, and return its workspace's folder."""
    user.ok("spawn", "--worktree", f"--id={name}", "stage", *flags)
    return user.ok("wait", name)["workers"][0]["workspace"]["path"]


def fails_until(hub, name, log="boom"):
    """Have the check `tests` fail on every commit that lacks a file."""
    hub.ci = lambda sha: {"lint": None, "tests": None if hub.git("ls-tree", sha, name) else log}


def pushes(hub, branch):
    """Return the commits that a branch has been at on GitHub, the oldest first."""
    return hub.git("reflog", "--format=%H", branch).split()[::-1]


def answers(hub):
    return [each for each in [*hub.review_comments, *hub.comments] if each["user"] and each["user"]["login"] == ME]


def news(user, words):
    """Wait for an inbox item that has these words, and return it."""
    found = lambda: [each for each in user.ok("inbox", "--all")["messages"] if words in each["text"]]  # noqa: E731
    return eventually(found, 120)[0]
