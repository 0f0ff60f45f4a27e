"""Finds the project's commit hooks in the user's checkout, and writes the scripts that run them in a sandbox."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from fleet.model.workspace import Check
from fleet.workspaces.git import Git

EVENTS = ("pre-commit", "commit-msg")
# What the script of a `commit-msg` hook prints if the hook has edited a message.
EDIT_NOTICE = "the commit-msg hook would edit a message, but a hook only runs as a check, so its edit was not kept"
_REFUSAL = "The hook refused this message:"
# This lies as deep as `.git/hooks`, so that a hook's relative paths still lead to the project's files.
_COPIES = ".git/agent-fleet-hooks"
_PRE_COMMIT_CONFIG = ".pre-commit-config.yaml"
_MOST_BYTES = 20 * 2**20

# The work is staged on the commit below it, as it would be just before `git commit`.
_STAGE = """git reset -q --hard {commit} && git reset -q --soft {base} || exit
for file in {files}; do git checkout -q {base} -- "$file" 2>/dev/null; done
export GIT_INDEX_FILE="$PWD/.git/index" GIT_EDITOR=:
"""
_PRE_COMMIT = """before=$(git write-tree)
({command}) </dev/null
status=$?
if ! git diff --quiet "$before" --; then
  echo "The hook changed these files. Make the same changes in the work."
  git --no-pager diff "$before" -- | head -n 100
  exit 1
fi
exit $status
"""
_COMMIT_MSG = """set -- .git/COMMIT_EDITMSG
for commit in {commits}; do
  git log -1 --format=%B "$commit" | git stripspace | tee "$1.before" >"$1"
  ({command}) </dev/null || {{ status=$?; echo {refusal}; cat "$1.before"; exit $status; }}
  [ "$(cat "$1")" = "$(cat "$1.before")" ] || edited=yes
done
[ -z "$edited" ] || echo {notice}
"""
# A hook from outside the repository runs in place if the sandbox shows it. Otherwise its copy runs, with links to
# whichever of its neighbours the sandbox shows.
_OUTSIDE = """if [ -x {hook} ]; then exec {hook} "$@"; fi
for file in {folder}/* {folder}/.[!.]*; do [ -e "$file" ] && ln -s "$file" {copies}/ 2>/dev/null; done
{copies}/{name} "$@" """
# Scripts for husky 8 read a file that husky makes when it is installed, and that does nothing they need here.
_HUSKY = (
    """mkdir -p {folder}/_ && touch {folder}/_/husky.sh && PATH="$PWD/node_modules/.bin:$PATH" sh -e {file} "$@" """
)


class Hook(NamedTuple):
    """Describes one commit hook."""

    event: str
    # Where the user can find it.
    source: str
    # The shell command that runs it at the top of a workspace, with git's arguments in "$@".
    command: str
    # The project's files that define it. The work cannot change what these say for its own landing.
    files: tuple[str, ...] = ()
    # The files outside the project's own that a workspace needs a copy of.
    to_copy: tuple[Path, ...] = ()
    # The folder of a hook that is copied without the files beside it.
    outside_folder: Path | None = None

    def __str__(self) -> str:
        return f"the {self.event} hook ({self.source})"

    def with_real_paths(self, output: str) -> str:
        """Return the hook's output with the real paths of the files that its copy has looked for beside itself."""
        if self.outside_folder is None:
            return output
        beside_copy = rf"[^\s'\"`]*{re.escape(_COPIES)}/(?!{self.event}(?![\w.-]))"
        return re.sub(beside_copy, lambda _: f"{self.outside_folder}/", output)


class HookChecks(NamedTuple):
    """Says which hooks a landing runs, and on what."""

    hooks: list[Hook]
    # The commit that the work is compared with, and the commits whose messages land.
    base: str
    commits: list[str]

    def copies(self, workspace_root: str) -> dict[Path, Path]:
        """Return each of the user's files that the hooks need, with the path of its copy in a workspace."""
        by_copy = {Path(workspace_root, _COPIES, file.name): file for hook in self.hooks for file in hook.to_copy}
        return {file: copy for copy, file in by_copy.items()}

    def copy_into(self, workspace_root: str) -> None:
        """Copy the hooks that the project does not commit into a new workspace. Nothing may have run there yet."""
        for file, copy in self.copies(workspace_root).items():
            copy.parent.mkdir(exist_ok=True)
            shutil.copy(file, copy)

    def script(self, hook: Hook, commit: str) -> str:
        """Return the shell script that runs a hook in a workspace of this commit."""
        stage = _STAGE.format(commit=commit, base=self.base, files=shlex.join([_PRE_COMMIT_CONFIG, *hook.files]))
        if hook.event == "pre-commit":
            return stage + _PRE_COMMIT.format(command=hook.command)
        notice = shlex.quote(EDIT_NOTICE)
        return stage + _COMMIT_MSG.format(
            command=hook.command, commits=" ".join(self.commits), notice=notice, refusal=shlex.quote(_REFUSAL)
        )


def find(git: Git) -> list[Hook]:
    """Return the hooks that a commit in the user's checkout runs, and the project's hooks that are not installed."""
    root = Path(os.path.realpath(git.folder))
    common = Path(os.path.realpath(root / git("rev-parse", "--git-common-dir")))
    # `Git` turns hooks off with a setting of its own, which comes last.
    named = (git.maybe("config", "-z", "--type=path", "--get-all", "core.hooksPath") or "").split("\0")[:-2]
    folder = root / named[-1] if named else common / "hooks"
    hooks = []
    for event in EVENTS:
        is_husky = folder.name == "_" and folder.is_relative_to(root) and (folder / "h").is_file()
        if is_husky or folder == root / ".husky":
            hook = _of_husky(root, folder.parent if is_husky else folder, event)
        else:
            hook = _installed(root, common, folder / event) or _of_husky(root, root / ".husky", event)
        hook = hook or _of_pre_commit(root, event)
        hooks += [*([hook] if hook else []), *_of_config(git, event)]
    return hooks


def refused_message(check: Check) -> str:
    """Return the message that a `commit-msg` hook has refused, or "" if the check has failed for another reason."""
    return check.output.partition(_REFUSAL)[2]


def _installed(root: Path, common: Path, path: Path) -> Hook | None:
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return None
    shown = str(path.relative_to(root) if path.is_relative_to(root) else path)
    if inside := _in_project(root, common, path):
        return Hook(path.name, shown, f'{shlex.quote(f"./{inside}")} "$@"', files=(inside,))
    # A hook may use its neighbours. Any folder but git's own may hold other things, so it gives only the hook.
    if path.parent != common / "hooks":
        hook, folder = shlex.quote(str(path)), shlex.quote(str(path.parent))
        command = _OUTSIDE.format(hook=hook, folder=folder, copies=_COPIES, name=path.name)
        return Hook(path.name, shown, command, to_copy=(path,), outside_folder=path.parent)
    neighbours = path.parent.iterdir()
    helpers = [each for each in neighbours if each.suffix != ".sample" and not each.is_symlink() and each.is_file()]
    to_copy = (path, *(each for each in helpers if each.stat().st_size <= _MOST_BYTES))
    return Hook(path.name, shown, f'{_COPIES}/{path.name} "$@"', to_copy=to_copy)


def _in_project(root: Path, common: Path, path: Path) -> str | None:
    """Return a hook's path within the project, following links to it, or None if the hook lies elsewhere.

    A worker may have replaced the project's file with a link, so the file is never opened here.
    """
    for _ in range(10):
        for each in (Path(os.path.normpath(path)), Path(os.path.realpath(path.parent), path.name)):
            if each.is_relative_to(root) and not each.is_relative_to(common):
                return str(each.relative_to(root))
        if not path.is_symlink():
            break
        path = Path(os.path.realpath(path.parent), path.readlink())
    return None


def _of_husky(root: Path, folder: Path, event: str) -> Hook | None:
    if not os.path.isfile(folder / event):
        return None
    name = str(folder.relative_to(root))
    file = f"{name}/{event}"
    return Hook(event, file, _HUSKY.format(folder=shlex.quote(f"./{name}"), file=shlex.quote(f"./{file}")), (file,))


def _of_pre_commit(root: Path, event: str) -> Hook | None:
    """Return the hook that `pre-commit install` would set up."""
    config = root / _PRE_COMMIT_CONFIG
    if not os.path.isfile(config):
        return None
    if event == "pre-commit":
        return Hook(event, _PRE_COMMIT_CONFIG, "pre-commit run")
    if config.stat().st_size > _MOST_BYTES or b"commit-msg" not in config.read_bytes():
        return None
    return Hook(event, _PRE_COMMIT_CONFIG, 'pre-commit run --hook-stage commit-msg --commit-msg-filename "$1"')


def _of_config(git: Git, event: str) -> list[Hook]:
    """Return the hooks for an event that git's config defines, as `hook.NAME.command` does in a newer git."""
    listed = (git.maybe("config", "-z", "--get-regexp", r"^hook\..+\.event$", f"^{event}$") or "").split("\0")[:-1]
    names = dict.fromkeys(entry.partition("\n")[0].removesuffix(".event") for entry in listed)
    settings = git.settings(r"^hook\..+\.(command|enabled)$") if names else {}
    return [
        Hook(event, f"{name} in git's config", f'{settings[f"{name}.command"]} "$@"')
        for name in names
        if f"{name}.command" in settings and settings.get(f"{name}.enabled") != "false"
    ]
