"""Workers in private workspaces, and what became of their work."""

import os

from tests.support.steps import configure
from tests.support.user import TOOLS


def use_git(user, version):
    """Put the "old" or the "new" git first on the user's PATH. The "system" one is there already."""
    if version != "system":
        folder = TOOLS / f"git-{version}/bin"
        assert (folder / "git").exists(), "scripts/install-tools needs micromamba to install this version of git"
        user.env["PATH"] = f"{folder}:{user.env['PATH']}"


def project(user, **keys):
    configure(user, projects={str(user.repo): keys})


def commit(name, text="x", message=None):
    return f"echo {text} >{name} && git add {name} && git commit -qm '{message or f'Add {name}'}'"


def build(user, worker_id, command, *flags, verb="spawn"):
    """A tiny worker runs this in a workspace of its own. Returns that workspace."""
    user.ok(verb, "--worktree", f"--id={worker_id}", f"shell ({command}) 2>&1 && echo done", *flags)
    [worker] = user.ok("wait", worker_id)["workers"]
    assert worker["reply"].endswith("done\n"), worker["reply"]
    return worker["workspace"]


def run_in(user, worker_id, command):
    return user.ok("ask", worker_id, f"shell ({command}) 2>&1; echo status $?")["reply"]


def git(user, *words, **options):
    return user.git(*words, **options).decode().strip()


def subjects(user, branch="HEAD"):
    return git(user, "log", "--format=%s", branch).splitlines()


def commit_as_user(user, name, text):
    (user.repo / name).write_text(text)
    user.git("add", name)
    user.git("commit", "-qm", f"Change {name} by hand")


def large_repository(user, name="large", files=5000):
    """Of real source files, from Python's own library, with a submodule and a tag."""
    library, repo = user.make_repo(f"{name}-library"), user.make_repo(name)
    found = (os.path.join(folder, each) for folder, _, names in os.walk(os.path.dirname(os.__file__)) for each in names)
    sources = [path for path in found if path.endswith(".py") and "site-packages" not in path]
    for number in range(files):
        path = repo / f"part-{number // 100}" / f"file-{number}.py"
        path.parent.mkdir(exist_ok=True)
        with open(sources[number % len(sources)], "rb") as source:
            path.write_bytes(b"# %d\n" % number + source.read(8000))
    user.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "vendor/library", cwd=repo)
    for words in (
        ["add", "."],
        ["-c", "gc.auto=0", "commit", "-qm", "Add it all"],
        ["tag", "-am", "One", "v1"],
        ["gc", "-q"],
    ):
        user.git(*words, cwd=repo)
    return repo


PASS, FAIL = (f"agent_fleet pipeline verdict {verdict}" for verdict in ("pass", "fail"))


def stages(user, **scripts):
    """What each tiny worker does with the task `stage`, by the end of its id. They are committed, for workspaces."""
    for name, script in scripts.items():
        user.write(f"{user.repo.name}/stages/{name}", f"{script}\necho {name} has run\n")
    user.git("add", "stages")
    user.git("commit", "-qm", "Script the stages")
