"""Reads a private workspace, in a sandbox that can't write it: `snapshot.py WANTED BASE...`.

It leaves `work.json` in the artifact folder, and `diff` or `bundle` if WANTED names them.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile

_UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")
_SETTINGS = ("core.fsmonitor=false", "core.splitIndex=false", "core.quotePath=false", "commit.gpgSign=false")
_PLAIN = ("--no-ext-diff", "--no-textconv", "--no-color", "--find-renames", "--ignore-submodules=none")


def git(*words: str, into: str | None = None, given: str = "") -> str:
    command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *words]
    with open(into or os.devnull, "ab") as file:
        output = file if into else subprocess.PIPE
        done = subprocess.run(command, input=given.encode(), stdout=output, stderr=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"git {words[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return (done.stdout or b"").decode(errors="replace").strip()


def snapshot_of(head: str) -> tuple[str, str]:
    """A commit of all that is here, which is the same each time, and its tree. Both are made in a temp folder."""
    scratch = tempfile.mkdtemp()
    if os.path.exists(".git/index"):
        shutil.copy2(".git/index", scratch)
    os.makedirs(f"{scratch}/objects/info")
    with open(f"{scratch}/objects/info/alternates", "w") as alternates:
        alternates.write(os.path.abspath(".git/objects"))
    os.environ.update(GIT_INDEX_FILE=f"{scratch}/index", GIT_OBJECT_DIRECTORY=f"{scratch}/objects")
    git("add", "--all")
    tree, (head_tree, moment) = git("write-tree"), git("log", "-1", "--no-show-signature", "--format=%T %ct").split()
    if tree == head_tree:
        return head, tree
    os.environ.update(GIT_AUTHOR_DATE=f"@{moment} +0000", GIT_COMMITTER_DATE=f"@{moment} +0000")
    return git("commit-tree", tree, "-p", head, "-m", "Uncommitted work"), tree


def work_aside(bases: list[str]) -> list[str]:
    refs = git("for-each-ref", "--format=%(refname)", "--no-merged=HEAD", "refs/heads", "refs/stash").split()
    found = [
        "a stash" if ref == "refs/stash" else f"the branch {ref.removeprefix('refs/heads/')}"
        for ref in refs[:50]
        if git("rev-list", "-1", ref, "--not", "HEAD", *bases)
    ]
    if os.path.exists(".gitmodules"):
        own = "git status --porcelain; git rev-list -1 --all --not refs/agent-fleet/base --remotes --tags 2>/dev/null"
        changed = git("submodule", "--quiet", "foreach", "--recursive", f'[ -z "$({own})" ] || echo "$displaypath"')
        found += [f"changes inside the submodule {path}" for path in changed.splitlines()]
    return found


def main(wanted: str, *given: str) -> None:
    folder, bases = os.environ["AGENT_FLEET_ARTIFACTS"], list(given)
    head, aside = git("rev-parse", "HEAD"), work_aside(bases)
    unfinished = any(os.path.exists(f".git/{name}") for name in _UNDER_WAY) or bool(git("ls-files", "--unmerged"))
    snapshot, tree = snapshot_of(head)
    since = git("merge-base", head, *bases)
    numbers = re.findall(r"(\d+) (file|insertion|deletion)", git("diff", *_PLAIN, "--shortstat", since, snapshot))
    counts = {f"{what}s": 0 for what in ("file", "insertion", "deletion")} | {f"{w}s": int(n) for n, w in numbers}
    work = {
        "head": head,
        "snapshot": snapshot,
        "tree": tree,
        "since": since,
        "commits": int(git("rev-list", "--count", head, "--not", *bases)),
        "uncommitted": len(git("diff", *_PLAIN, "--name-only", head, snapshot).splitlines()) if snapshot != head else 0,
        "unfinished": unfinished,
        "aside": aside,
        "tags": git("for-each-ref", "--format=%(refname:strip=2)", "--points-at=HEAD", "refs/tags").split()[:50],
        **counts,
    }
    if "diff" in wanted:
        git("diff", *_PLAIN, "--src-prefix=a/", "--dst-prefix=b/", since, snapshot, into=f"{folder}/diff")
    if "bundle" in wanted and snapshot != since:
        # By hand, since `git bundle` takes only refs, and the snapshot has none.
        with open(f"{folder}/bundle", "w") as bundle:
            kind = "v2 git bundle" if len(head) == 40 else "v3 git bundle\n@object-format=sha256"
            bundle.write(f"# {kind}\n-{since}\n{snapshot} HEAD\n\n")
        revisions = "".join(f"{line}\n" for line in (snapshot, "--not", *bases))
        git("pack-objects", "--quiet", "--revs", "--stdout", into=f"{folder}/bundle", given=revisions)
    with open(f"{folder}/work.json", "w") as file:
        json.dump(work, file)


if __name__ == "__main__":
    os.environ["LC_ALL"] = "C"
    main(*sys.argv[1:])
