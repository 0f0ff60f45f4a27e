"""A worker does random things with git and files while the user does too. Nothing that the worker left may be lost.

Each piece of content is a unique token, so the test can search for it without knowing how the product keeps it.
"""

import itertools
import json
import random
import re
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support import roles
from tests.support.steps import configure
from tests.support.work import git

TOKEN = re.compile(rb"token-\d+-")
IDENTITY = "-c user.name=N -c user.email=n@example.invalid"
# A landing takes all that these leave.
PLAIN = [
    "echo {token} >{name}",
    "mkdir -p deep/er && echo {token} >'deep/er/{name} with spaces'",
    "echo {token} >>tracked",
    "echo {token} >{name} && git add {name}",
    "echo {token} >{name} && git add -A && git commit -qm Work",
    "git commit -q --amend --only -m Reworded",
    "git update-index --assume-unchanged assumed && echo {token} >>assumed",
    "git update-index --skip-worktree skipped && echo {token} >>skipped",
    "git config core.trustctime false && echo {token} >>tracked && touch -r README.md tracked",
    "git init -q {name} && echo {token} >{name}/file",
    "git switch -qc {name}",
    "git gc -q",
]
# These put their token where no landing looks, and the worker never takes it out again.
ASIDE = [
    "echo {token} >{name} && git stash push -qu {name}",
    "git branch {name} $(echo {token} | git commit-tree -p HEAD HEAD^{{tree}})",
    "git switch -q --detach && echo {token} >{name} && git add {name} && git commit -qm Lost {name} && git switch -q -",
    "git tag -am {token} {name}",
    "git notes append -m {token}",
    "echo {token} >.git/{name}",
    "mkdir -p .git/hooks && echo {token} >.git/hooks/{name}",
    f"git init -q {{name}} && git -C {{name}} {IDENTITY} commit -q --allow-empty -m {{token}}",
    "git worktree add -q --detach ~/{name} && echo {token} >~/{name}/file",
]


class Scenario:
    def __init__(self, user, seed):
        self.user, self.random, self.numbers = user, random.Random(seed), itertools.count()
        self.target, self.left, self.history = git(user, "branch", "--show-current"), set(), []
        for name in ("tracked", "assumed", "skipped"):
            user.write(f"project/{name}", "start\n")
        user.git("add", ".")
        user.git("commit", "-qm", "Add files")
        user.git("branch", "side")
        roles.give(user, "once", reintegration={"auto_rebase_retry_limit": 0})

    def attempt(self, *words, cwd=None):
        command = ["git", *IDENTITY.split(), *words]
        return subprocess.run(command, cwd=cwd or self.user.repo, env=self.user.env, capture_output=True).stdout

    def work(self, *flags):
        commands = self.random.choices(PLAIN, k=4) + self.random.choices(ASIDE, k=self.random.random() < 0.25)
        self.random.shuffle(commands)
        steps = []
        for command in commands:
            number = next(self.numbers)
            steps.append(f"({command.format(token=f'token-{number}-', name=f'n{number}')}) >&2 && echo token-{number}-")
            steps[-1] += "" if "{token}" in command else "none"
        self.history += steps
        done = self.user.ok("run", "--id=one", *flags, f"shell {'; '.join(steps)}; echo done")
        self.left |= {word.encode() for word in done["reply"].split() if TOKEN.fullmatch(word.encode())}
        self.root = Path(done["worker"]["workspace"]["path"])

    def act_as_user(self, choices):
        for choice in choices:
            if choice == "commit":
                name = f"mine-{next(self.numbers)}"
                (self.user.repo / name).write_text("mine")
                self.attempt("add", name)
                self.attempt("commit", "-qm", "Mine", name)
            elif choice == "prune":
                self.attempt("reflog", "expire", "--expire=now", "--all")
                self.attempt("gc", "-q", "--prune=now")
            else:
                self.attempt(*choice.split())

    def land(self):
        mode = self.random.choice(["direct", "direct", "artifact_only"])
        meanwhile = self.random.choices(["commit", "switch side", f"switch {self.target}", "gc -q"], k=6)
        (acting := threading.Thread(target=self.act_as_user, args=[meanwhile])).start()
        in_files, before = self.tokens_in_files(self.root, skip=".git"), self.branches_with_tokens()
        done = self.user.cli("land", "one", "--json", f"--mode={mode}", "--allow=nested-repositories")
        acting.join()
        landing, after = json.loads(done.stdout)["landing"], self.branches_with_tokens()
        self.history.append((mode, meanwhile, done.stdout))
        changed = {branch for branch in after if after[branch] != before.get(branch, set())}
        if done.returncode or not landing["commit"]:
            assert not changed and (done.returncode or not in_files), self.history
            return
        assert landing["branch"] == (self.target if mode == "direct" else "fleet/one"), self.history
        assert changed <= {landing["branch"]} and in_files <= after[landing["branch"]], self.history
        assert self.user.git("merge-base", "--is-ancestor", landing["commit"], landing["branch"]) == b""

    def branches_with_tokens(self):
        branches = git(self.user, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()
        return {branch: set(TOKEN.findall(self.attempt("grep", "-h", "token-", branch))) for branch in branches}

    def tokens_in_files(self, folder, skip=None):
        files = (path for path in folder.rglob("*") if path.is_file() and skip not in path.relative_to(folder).parts)
        return {token for path in files for token in TOKEN.findall(path.read_bytes())}

    def check_nothing_is_lost(self):
        self.act_as_user(["prune"])
        state = self.user.paths.state
        folders = [self.user.repo, *(path.parent for path in state.glob("workspaces/**/.git"))]
        found = self.tokens_in_files(state / "workspaces")
        for second_worktree in state.glob("workers/*/*/home/n[0-9]*"):
            found |= self.tokens_in_files(second_worktree)
        for folder in folders:
            found |= set(TOKEN.findall(self.attempt("cat-file", "--batch-all-objects", "--batch", cwd=folder)))
        assert self.left <= found, self.history

    def play(self):
        self.work("--worktree", "--role=once")
        for _ in range(3):
            undoings = ["branch -D fleet/one", f"update-ref refs/heads/{self.target} side"]
            self.act_as_user(self.random.choices(["commit", "switch side", f"switch {self.target}", "prune"], k=2))
            if self.random.random() < 0.8:
                self.land()
            if self.random.random() < 0.25:
                self.act_as_user(["switch side", self.random.choice(undoings)])
            retention = self.random.choice([7, 1e-9])
            configure(self.user, stoppedWorkerRetentionDays=retention, dirtyStoppedWorkerRetentionDays=retention)
            self.user.cli(*self.random.choice([["cleanup", "--execute"], ["forget", "one", "--acknowledge"]]))
            self.check_nothing_is_lost()
            if not self.user.ok("history")["workers"]:
                return
            self.work()


@pytest.mark.full
@pytest.mark.parametrize("seed", range(30))
def test_every_byte_that_a_worker_left_survives_and_each_landing_is_as_reported(tiny, seed):
    Scenario(tiny, seed).play()
