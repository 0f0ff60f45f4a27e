"""Lists the harnesses and their launch profiles, with or without the daemon. It starts none of them."""

from __future__ import annotations

import os

from fleet.launch.caller_setup import find_program
from fleet.maintenance.verification import latest_report
from fleet.results.routing import CapabilitiesResult, HarnessView, LaunchProfileView, ProfilesResult
from fleet.routing.options import none_if_auto
from fleet.services.local_context import CallerContext
from fleet.settings.load import ResolvedProfile, load


def launch_profiles(caller: CallerContext, harness: str | None) -> ProfilesResult:
    """List the launch profiles of one harness, or of all."""
    caller.require_command("profiles")
    settings = load(caller.paths.config, caller.env)
    profiles = list(settings.profiles.values())
    if name := none_if_auto(harness):
        wanted = settings.harness(name)
        profiles = [profile for profile in profiles if profile.harness == wanted.name]
    return ProfilesResult(profiles=[_profile_view(caller, profile) for profile in profiles])


def capabilities(caller: CallerContext) -> CapabilitiesResult:
    """List what each harness can do, and what each permission profile's sandbox was last proved to hold."""
    caller.require_command("capabilities")
    settings = load(caller.paths.config, caller.env)
    routing = settings.config.routing
    harnesses = [
        HarnessView(
            name=name,
            title=harness.title,
            program=find_program(harness.command, caller.env),
            disabled=name in settings.config.disabled_harnesses,
            explicit_only=name in routing.explicit_only,
            subagents=name in routing.capabilities.requires_subagents,
            efforts=harness.efforts,
            **harness.capabilities.model_dump(),
        )
        for name, harness in settings.harnesses.items()
    ]
    sandboxes = [latest_report(caller.paths, name) for name in settings.permission_names]
    return CapabilitiesResult(harnesses=harnesses, sandboxes=sandboxes)


def _profile_view(caller: CallerContext, profile: ResolvedProfile) -> LaunchProfileView:
    program = find_program(profile.command, caller.env)
    if program and caller.is_sandboxed:
        program = os.path.basename(program)
    return LaunchProfileView(
        name=profile.name,
        harness=profile.harness,
        mode="one-shot" if profile.one_shot else "persistent",
        spawnable=profile.spawnable,
        program=program,
        description=profile.description,
    )
