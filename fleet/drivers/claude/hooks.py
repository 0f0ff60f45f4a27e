"""Makes the hooks in Claude Code's settings, agents and skills work in a worker."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from fleet.config.syntax import parse_json
from fleet.drivers.editable_settings import is_restricted
from fleet.drivers.guard_needs import ProjectVariables
from fleet.drivers.hook_commands import carry_command
from fleet.drivers.worker_setup import WorkerSetup
from fleet.paths import read_small_file
from fleet.wire import Json

_FRONT_MATTER = re.compile(r"\ufeff?---\s*\n(.*?)\n---", re.DOTALL)
_LOCAL = ".claude/settings.local.json"
_DEFINITIONS = ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md")


def each_hook(hooks: object) -> Iterator[tuple[str, Json, Json]]:
    """Yield the event, the matcher group and the definition of each hook. Malformed entries are skipped."""
    for event, groups in hooks.items() if isinstance(hooks, dict) else []:
        for group in groups if isinstance(groups, list) else []:
            listed = group.get("hooks") if isinstance(group, dict) else None
            yield from ((event, group, hook) for hook in listed or [] if isinstance(hook, dict))


def carry_hook(
    setup: WorkerSetup,
    hook: Json,
    *,
    origin: Path,
    of_repository: bool,
    env: Json | None = None,
    can_change: bool = True,
) -> Json:
    """Let the worker read the files that a hook needs, and return the hook's definition for the worker.

    `env` has the variables of the user's settings. Without `can_change`, the worker runs the hook as it is written.
    """
    variables = {name: str(value) for name, value in (env or {}).items()} | {"CLAUDE_PROJECT_DIR": str(setup.workspace)}
    project_env = _project_variables(setup)

    def carried(command: str, *, has_own_shell: bool = False) -> str:
        return carry_command(
            setup,
            command,
            origin=origin,
            of_repository=of_repository,
            variables=variables,
            project_env=project_env,
            has_own_shell=has_own_shell,
        )

    def carried_word(word: str) -> str:
        quoted = f'"{word}"'
        if "/" not in word or re.search(r'["\\`]', word):
            return word
        changed = carried(quoted)
        return word if changed == quoted else shlex.split(changed)[0]

    if hook.get("type") == "http":
        if flags := setup.flags_to_reach(str(hook.get("url"))):
            setup.lose_guard(f"an HTTP hook in {origin}", f"the network is closed; add {flags}")
    elif hook.get("type") == "mcp_tool":
        if (server := str(hook.get("server"))) not in setup.servers and not setup.profile.get("mcpServers"):
            setup.lose_guard(f"a hook in {origin}", f"it calls the MCP server {server}; add --mcp {server}")
    elif isinstance(hook.get("args"), list):  # No shell runs such a hook.
        command, *arguments = (carried_word(str(word)) for word in (hook.get("command"), *hook["args"]))
        return {**hook, "command": command, "args": arguments}
    elif isinstance(hook.get("command"), str):
        return {**hook, "command": carried(hook["command"], has_own_shell=can_change)}
    return hook


def project_settings_files(setup: WorkerSetup) -> tuple[list[Path], list[Path]]:
    """Return the project's settings files that Claude Code reads in the worker's checkout, and in the main worktree."""
    # Claude Code reads local settings in its working folder, at the top of the checkout, and in the main worktree.
    own_files = [setup.workspace / ".claude/settings.json", setup.project.root / _LOCAL, setup.workspace / _LOCAL]
    return list(dict.fromkeys(own_files)), [setup.main_checkout / _LOCAL] if setup.main_checkout else []


def _project_variables(setup: WorkerSetup) -> ProjectVariables:
    """Return the variables under `env` in the project's settings, for the worker's checkout and for the user's."""

    def read(files: Iterable[Path]) -> dict[str, str]:
        found: dict[str, str] = {}
        for file in files:
            with contextlib.suppress(AttributeError, ValueError):  # `carry_guards` reports a broken file.
                env = parse_json(setup.read_project_file(file) or "{}").get("env", {})
                found |= {name: str(value) for name, value in env.items() if re.fullmatch(r"[A-Za-z_]\w*", name)}
        return found

    own_files, in_main = project_settings_files(setup)
    workers, users = read(own_files), read([*in_main, *map(setup.project.for_user, own_files)])
    return ProjectVariables(workers, {name: value for name, value in users.items() if workers.get(name) != value})


def show_plugin_hooks(setup: WorkerSetup, folders: Iterable[Path]) -> None:
    """Let the worker read the files that the hooks of the user's enabled plugins need."""
    indexes = (setup.source / "settings.json", setup.source / "plugins/installed_plugins.json")
    is_chosen_by_worker = any(is_restricted(setup, file) for file in indexes)
    for folder in folders:
        env = {"CLAUDE_PLUGIN_ROOT": str(folder)}
        for file in (folder / "hooks/hooks.json", folder / ".claude-plugin/plugin.json"):
            with contextlib.suppress(AttributeError, ValueError):  # Claude Code skips a broken plugin too.
                for _, _, hook in each_hook(parse_json(read_small_file(file) or "{}").get("hooks")):
                    carry_hook(
                        setup,
                        hook,
                        origin=file,
                        of_repository=is_chosen_by_worker or setup.is_editable(file),
                        env=env,
                        can_change=False,
                    )


def show_front_matter_hooks(setup: WorkerSetup) -> None:
    """Let the worker read the files of the hooks that the user's agents, commands and skills define in front matter."""
    for file in (file for pattern in _DEFINITIONS for file in setup.source.glob(pattern)):
        header = _FRONT_MATTER.match(read_small_file(file))
        if not header or "hooks:" not in header[1]:
            continue
        try:
            hooks = yaml.safe_load(header[1]).get("hooks")
        except (yaml.YAMLError, AttributeError):
            continue  # If a hook in this file fails for lack of a script, the failure is reported at that time.
        of_repository = setup.is_editable(file)
        for _, _, hook in each_hook(hooks):
            carry_hook(setup, hook, origin=file, of_repository=of_repository, can_change=False)
            if setup.project.text_for_worker(str(hook), setup.home) != str(hook):
                setup.lose_guard(f"a hook in {file}", "it names your checkout; write $CLAUDE_PROJECT_DIR there")
