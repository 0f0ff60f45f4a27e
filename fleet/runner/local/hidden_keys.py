"""Completes the hiding of a run's model credentials, and states the promise that the shim proves about them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from fleet.config.syntax import shipped
from fleet.credentials.detection import secrets_in_settings, secrets_in_variables
from fleet.drivers import linked_paths
from fleet.drivers.endpoints import is_key, variables_of
from fleet.drivers.key_hiding import hide_variables
from fleet.drivers.key_store import ReadableKey, gateway_data
from fleet.drivers.worker_setup import WorkerSetup
from fleet.launch.caller_setup import matches
from fleet.model.promises import KEYS_PROMISE
from fleet.runner.local.run_environment import given_variables
from fleet.runner.local.run_inputs import RunInputs
from fleet.shim.fingerprints import fingerprint_of
from fleet.wire_types import Proof

# These limit the search of the user's shown files, which every spawn waits for.
_MAX_FILES = 400
_MAX_FILE_BYTES = 2**16


def hide_remaining_keys(inputs: RunInputs, setup: WorkerSetup) -> None:
    """Hide the keys in the variables that a sandboxed run gets and in the files that it is shown. Warn of the rest."""
    env = given_variables(inputs) | setup.env
    of_providers = {name for provider in setup.keys.providers.values() for name in provider.variables}
    harness_env = {
        name: value
        for name, value in env.items()
        if name in of_providers or name in setup.env or matches(name, inputs.harness.passed_variables)
    }
    if setup.driver in gateway_data()["drivers"]:
        _hide_worker_variables(setup, harness_env)
        _hide_files_with_keys(setup)
        _warn_of_editable_urls(setup)
    elif setup.endpoints is not None:
        _note_unserved_harness(inputs, setup, harness_env)
    unchosen = [key for key in setup.keys.readable.values() if not key.is_chosen]
    setup.warnings += [f"the worker can read {sentence}" for sentence in _described(unchosen)]


def _hide_worker_variables(setup: WorkerSetup, env: dict[str, str]) -> None:
    """Override those of a worker's variables that hold a provider's key, or a URL that must lead to the gateway."""
    setup.env |= hide_variables(setup, env)
    for name in setup.keys.replaced_variables & env.keys() - setup.granted_env.keys():
        secret = env[name].strip()
        if secret in setup.keys.placeholders and secret not in setup.keys.readable:
            setup.env[name] = setup.keys.placeholders[secret]
        elif name in setup.env and secret not in setup.keys.readable:
            del setup.env[name]  # It is part of a longer value, for which the settings now have a placeholder.


def key_proofs(inputs: RunInputs, setup: WorkerSetup) -> list[Proof]:
    """Return the proof that a sandboxed worker cannot read its model's credentials, if it has any."""
    keys = setup.keys
    if not keys.placeholders and not keys.readable:
        return []
    project_files = [file for folder in {setup.workspace, setup.project.root} for file in _likely_key_files(folder)]
    # A harness or an earlier run without the gateway may have left a key in the worker's own state.
    own_files = (inputs.folders.state / inputs.harness.state_suffix).glob("*.json")
    paths = dict.fromkeys(map(str, [*keys.files, *project_files, *own_files]))
    proof = Proof(promise=KEYS_PROMISE, test="no_keys", paths=list(paths), required=False)
    proof["fingerprints"] = list(map(fingerprint_of, keys.hidden_secrets))
    if keys.readable:
        proof["unavailable"] = "it can read " + "; ".join(_described(list(keys.readable.values())))
    return [proof]


def _likely_key_files(project: Path) -> Iterator[Path]:
    """Yield a project's `.env` files down to one level below its top, and the harnesses' settings in the project."""
    harness_files = shipped("harnesses", "shared/project-files")
    patterns = [".env*", "*/.env*", *(name + ending for name in harness_files for ending in ("", "/*.json", "/*.toml"))]
    files = (file for pattern in patterns for file in project.glob(pattern))
    return itertools.islice(files, _MAX_FILES)


def _described(readable: list[ReadableKey]) -> list[str]:
    """Return a phrase for each reason that a key is readable, with the names of the keys to which it applies."""
    names_by_reason: dict[str, dict[str, None]] = {}
    for key in readable:
        names_by_reason.setdefault(key.why, {})[key.name] = None
    return [f"{', '.join(names)}, because {why}" for why, names in names_by_reason.items()]


def _note_unserved_harness(inputs: RunInputs, setup: WorkerSetup, env: dict[str, str]) -> None:
    """Record the keys that an agent gets in its variables and its settings, when the gateway cannot serve the agent."""
    is_enabled = inputs.config.gateway.enabled
    why = f"the gateway cannot serve {inputs.launch.title}" if is_enabled else "gateway.enabled is false"
    if is_enabled and setup.is_delegated:
        _drop_unchosen_keys(inputs, setup, env)
    for name, value in env.items():
        if secrets_in_variables({name: value}) and name not in setup.dropped_variables:
            setup.keys.readable[name] = ReadableKey(name, why, is_chosen=not is_enabled or name in setup.granted_env)
    for name, text in setup.files.items():
        if secrets_in_settings(text):
            setup.keys.readable[name] = ReadableKey(f"the keys in {name}", why, is_chosen=not is_enabled)


def _drop_unchosen_keys(inputs: RunInputs, setup: WorkerSetup, env: dict[str, str]) -> None:
    """Keep from an agent the keys of the providers that the user's own settings for that agent do not name.

    Otherwise a controller that has only a placeholder could learn its key by starting such an agent.
    """
    chosen = [name for name, provider in setup.keys.providers.items() if not provider.is_delegated_choice]
    needed = {name for provider in chosen for name in variables_of(provider, env, "variables")}
    needed |= {*setup.env, *setup.configured_env, *setup.granted_env}
    others = [name for name in env if name not in needed and not matches(name, inputs.harness.pass_env)]
    if dropped := sorted(name for name in others if is_key(name) or name.endswith("_HEADERS")):
        setup.dropped_variables.update(dropped)
        flags = " ".join(f"--env {name}" for name in dropped)
        setup.leave_behind(f"the keys of providers that your settings for {inputs.launch.title} do not name", flags)


def _warn_of_editable_urls(setup: WorkerSetup) -> None:
    """Say that a key is not sent to a URL which comes from a file that the worker can edit."""
    for provider in setup.keys.providers.values():
        if provider.is_in_use and provider.keys and provider.editable_urls and not provider.has_readable_key:
            variable = next((key.name for key in provider.keys if key.name in setup.users_env), "NAME")
            setup.warnings.append(
                f"workers here can edit {provider.editable_file}, so the key of {provider.name} is not sent to "
                f"{', '.join(provider.editable_urls)}: if that URL is yours, add --env {variable}"
            )


def _hide_files_with_keys(setup: WorkerSetup) -> None:
    """Hide each of the user's files that holds a hidden key, and where possible give the worker a copy without it.

    A file that a hook runs, that is granted, or that lies in the project stays, and the shim's proof then names it.
    """
    secrets = [os.fsencode(secret) for secret in setup.keys.hidden_secrets]
    if not secrets:
        return
    shown = list(itertools.islice(_shown_files(setup), _MAX_FILES))
    sources = list(setup.keys.files)
    for file in dict.fromkeys([*sources, *shown]):
        content = _small_file(file)
        if not any(secret in content for secret in secrets):
            continue
        real = file.resolve()
        setup.keys.files.append(real)
        must_stay = [*setup.untrusted_folders, *setup.granted_reads, *(each.resolve() for each in setup.programs)]
        if linked_paths.is_within(real, must_stay):
            continue
        was_hidden = file in setup.hidden
        if file in shown or not real.is_relative_to(setup.source):  # The rest of the harness's folder is hidden anyway.
            setup.hidden.append(real)
        if file in sources or was_hidden:  # The worker needs no script that only prints a key.
            continue
        # The copy gets a placeholder for the key, as all the files in the plan do.
        names = [name for name, target in setup.links.items() if target == real and not name.startswith("../")]
        for name in names:
            setup.write(name, os.fsdecode(content))
        if not names:
            setup.warnings.append(f"the worker does not get {file}, because it holds a key: take the key out of it")


def _shown_files(setup: WorkerSetup) -> Iterator[Path]:
    """Yield the paths that the user's settings bring into the sandbox, and then the entries of such folders."""
    yield from setup.shown
    for path in setup.shown:
        if path.is_relative_to(setup.source) and os.path.isdir(path) and os.access(path, os.R_OK):
            yield from path.iterdir()


def _small_file(path: Path) -> bytes:
    """Return the content of a regular file that is small enough to search, or else nothing."""
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES else b""
    except OSError:
        return b""
