"""boss, and its family: the built-in pipeline `boss`, with its readiness checks and its approval."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from fleet.commands import landing, pipelines
from fleet.commands.call import Call
from fleet.commands.common import Timeout
from fleet.commands.registry import Arg, LocalContext, command
from fleet.errors import ErrorCode, FleetError, unknown
from fleet.wire import Json

if TYPE_CHECKING:
    from fleet.model.job import Job
    from fleet.teams.pipeline_request import PipelineRequest

BossRunId = Annotated[str, Arg("The run's id, or its handle.", "RUN")]
Note = Annotated[str | None, Arg("Why. It is needed.", "TEXT")]
Revision = Annotated[int | None, Arg("The proof that you read. If there is a later one, nothing is decided.", "N")]


@command("boss plan", gives="routes", reads=True)
async def plan(call: Call) -> Json:
    """Show the stages of a Boss run, and each one's harness and model."""
    from fleet.teams import boss, pipeline_request

    return {
        "routes": pipeline_request.plan(
            call.core, boss.order_for(call.core, _request(call, "?"), "boss", call.env), call.env
        )
    }


@command("boss doctor", gives="checks", reads=True)
async def doctor(call: Call) -> Json:
    """Check that a Boss run could start here."""
    from fleet.teams import boss

    checks = await boss.readiness(call.core, _request(call, "?"), call.caller.name, call.env)
    if failed := [check for check in checks if check["status"] == "failure"]:
        message = f"not ready for a Boss run: {failed[0]['name']}: {failed[0]['detail']}"
        raise FleetError(ErrorCode.NOT_READY, message, failed[0]["fix"], checks=checks)
    return {"checks": checks}


@command("boss setup", where="here", gives="team applied", reads=True)
def setup(
    place: LocalContext,
    *,
    harness: Annotated[
        list[str] | None, Arg("Of manager, worker, scout or adversary; alone, of all.", "[ROLE=]NAME")
    ] = None,
    model: Annotated[list[str] | None, Arg("The model of one role; alone, of all.", "[ROLE=]MODEL")] = None,
    effort: Annotated[list[str] | None, Arg("The effort of one role; alone, of all.", "[ROLE=]EFFORT")] = None,
    apply: Annotated[bool, Arg("Save it in the config, instead of only showing it.", for_people=True)] = False,
) -> Json:
    """Choose the harness, model and effort of each of the four roles. Routing chooses what you leave out."""
    from fleet.services.config import edit
    from fleet.teams import boss

    wished: dict[str, Json] = {name: {} for name in boss.ROLES}
    for key, given in (("harness", harness), ("model", model), ("effort", effort)):
        for role, _, value in (each.rpartition("=") for each in given or []):
            if role and role not in wished:
                raise unknown("role", role, wished)
            for name in [role] if role else wished:
                wished[name][key] = value
    team = boss.team(wished, place.paths, place.cwd, place.env)
    if apply:
        edit(place, lambda document: document.update(boss={**(document.get("boss") or {}), "roles": team}))
    return {
        "team": [{"role": name, **dict.fromkeys(["harness", "model", "effort"]), **team[name]} for name in team],
        "applied": apply,
    }


@command("boss create", gives="run", needs=("saved_settings", "environment"))
async def create(
    call: Call,
    goal: Annotated[str, Arg("What the team should reach.", from_file=True)],
    *,
    check: landing.MoreChecks = None,
    base: pipelines.Base = None,
    target: pipelines.Target = None,
    mode: landing.Mode = None,
    rounds: Annotated[int, Arg("A budget of the Worker's turns.", "N")] = 8,
    max_cost: pipelines.MaxCost = None,
    max_minutes: pipelines.MaxMinutes = None,
) -> Json:
    """Start a Manager, a Worker, a Scout and an Adversary on a goal. You are told when there is a proof."""
    from fleet.teams import boss, pipeline_request

    if not 1 <= rounds <= 50:
        raise FleetError(ErrorCode.USAGE, f"--rounds is {rounds}", "give a number from 1 to 50")
    options = pipelines.PipelineFlags(
        check=check, base=base, target=target, mode=mode, max_cost=max_cost, max_minutes=max_minutes
    )
    job_id, handle = boss.names(call.id, call.core.config_cache.config.boss.handle_prefix)
    if (job := call.core.records.store.jobs.get(job_id)) is None:
        order = boss.order_for(
            call.core, pipelines.request_for(call, "boss", [], goal, options), handle, call.env, rounds
        )
        for each in (await doctor(call))["checks"]:
            if each["status"] == "warning":
                call.send_progress({"warning": f"{each['name']}: {each['detail']}"})
        for warning in pipeline_request.warnings_of(pipeline_request.plan(call.core, order, call.env)):
            call.send_progress({"warning": warning})
        order.start = await pipeline_request.fix_start(call.core, order, call.env)
        job = pipeline_request.start(call.engine, job_id, order, call.caller.name, call.env)
        call.ensure_background_support()
    return _shown(call, job)


@command("boss status", gives="run runs", reads=True)
async def status(
    call: Call,
    boss_run_id: Annotated[str | None, Arg("By default, it lists this repository's.", "RUN")] = None,
    *,
    wait: Annotated[bool, Arg("Wait until it has a proof, or ends.")] = False,
    timeout: Timeout = None,
) -> Json:
    """Show a Boss run's stages, participants and latest proof."""
    if boss_run_id is None:
        if wait:
            call.send_progress({"warning": "--wait has no effect without a run's id, so this only lists the runs"})
        jobs = [job for job in call.core.records.store.jobs.of(call.repository) if job.params.get("is_boss")]
        return {"runs": [{**pipelines.brief(job), "state": _state(job)} for job in jobs[-50:]]}
    return await pipelines.follow(
        call, _find(call, boss_run_id), lambda job: _shown(call, job), detach=not wait, timeout=timeout
    )


@command("boss proof", gives="proof")
async def proof(
    call: Call,
    boss_run_id: BossRunId,
    *,
    renew: Annotated[bool, Arg("If the work has changed since, have a new one made.")] = False,
    timeout: Timeout = None,
) -> Json:
    """Show the latest proof: the diff, the checks' output and the Adversary's verdict."""
    from fleet.teams import boss

    job = _find(call, boss_run_id, "renew the proof of" if renew else None)
    is_stale = renew and job.awaits_decision and not (await boss.current_proof(call.core, job, call.env))["current"]
    if is_stale and (job := call.core.records.store.jobs[job.id]).awaits_decision:
        changes = {"params": {**job.params, "renewals": job.params["renewals"] + 1}, "resumed_at": call.sent_at}
        job = call.engine.resume(job.model_copy(update=changes), call.env)
    if renew:
        await pipelines.follow(call, job, lambda _: {}, detach=False, timeout=timeout)
    return {"proof": await boss.current_proof(call.core, job, call.env)}


@command("boss approve", gives="run", destroys=True)
async def approve(
    call: Call, boss_run_id: BossRunId, *, note: Note = None, revision: Revision = None, timeout: Timeout = None
) -> Json:
    """Accept the latest proof, if the work has not changed since. The team stops, and the work is landed."""
    job = await _decide(call, boss_run_id, "approved", note, revision)
    return await pipelines.follow(call, job, lambda job: _shown(call, job), detach=False, timeout=timeout)


@command("boss reject", gives="run", destroys=True)
async def reject(call: Call, boss_run_id: BossRunId, *, note: Note = None, revision: Revision = None) -> Json:
    """Turn the latest proof down. The team stops, and its work stays in its workspace."""
    return _shown(
        call, await pipelines.until_stopped(call, await _decide(call, boss_run_id, "rejected", note, revision))
    )


@command("boss cancel", gives="run", destroys=True)
async def cancel(call: Call, boss_run_id: BossRunId) -> Json:
    """End a Boss run with no decision. Its work stays in its workspace."""
    job = _find(call, boss_run_id, "cancel")
    call.engine.cancel(job, f"cancelled by {call.caller.name}")
    return _shown(call, await pipelines.until_stopped(call, job))


def _request(call: Call, goal: str) -> PipelineRequest:
    return pipelines.request_for(call, "boss", [], goal, {})


def _find(call: Call, name: str, verb: str | None = None) -> Job:
    job = pipelines.find(call, name, verb)
    if job.kind != "pipeline" or not any(stage.get("approval") for stage in job.params["pipeline"]["stages"]):
        raise FleetError(ErrorCode.UNKNOWN_RUN, f"{name} is not a Boss run", "see `agent_fleet boss status`")
    return job


async def _decide(call: Call, name: str, decision: str, note: str | None, revision: int | None) -> Job:
    from fleet.teams import boss

    store, job = call.core.records.store, _find(call, name, "decide on")
    if (job.params["decision"] or {}).get("request") == call.id:
        return job
    if not (note or "").strip():
        raise FleetError(ErrorCode.USAGE, "a decision needs a note", "say why with --note")
    found = await boss.current_proof(call.core, job, call.env) if job.awaits_decision else {}
    if not (now := store.jobs[job.id]).awaits_decision or now.ended_at != job.ended_at:
        why = "it is still at work" if _state(now) == "active" else f"it is {_state(now)} already"
        raise FleetError(
            ErrorCode.NOT_READY, f"cannot decide on {name}: {why}", f"see `agent_fleet boss status {name}`"
        )
    if revision not in (None, found["revision"]):
        message = f"the latest proof is {found['revision']}, not {revision}"
        raise FleetError(ErrorCode.STALE_PROOF, message, f"read it: agent_fleet boss proof {name}")
    if not found["current"]:
        message = f"the work has changed since proof {found['revision']}"
        raise FleetError(ErrorCode.STALE_PROOF, message, f"have a new one made: agent_fleet boss proof {name} --renew")
    made = {"state": decision, "note": note, "by": call.caller.name, "request": call.id}
    given = {**job.params, "decision": made | {key: found[key] for key in ("revision", "digest")}}
    with store.transaction():
        job = store.jobs.update(job.id, params=given)
        if decision == "approved":
            call.engine.resume(job, call.env)
        else:
            call.engine.cancel(job, f"rejected by {call.caller.name}")
    call.dismiss(job.id, "notice")
    return store.jobs[job.id]


def _state(job: Job) -> str:
    return str(job.params["decision"]["state"]) if job.params["decision"] else "active" if job.is_open else job.state


def _shown(call: Call, job: Job) -> Json:
    from fleet.commands import views
    from fleet.teams import evidence, pipeline_request

    store, decision = call.core.records.store, job.params["decision"]
    found = evidence.latest(store, job.id, pipeline_request.PipelineParams.model_validate(job.params))
    return {
        "run": {
            **pipelines.view(store, job),
            "bossRunId": job.id,
            "state": _state(job),
            "awaitsDecision": job.awaits_decision,
            "participants": [views.member(each) for each in store.live_workers() if each.launch.job == job.id],
            "proof": found and {key: found[key] for key in ("revision", "digest")},
            "decision": decision and {key: value for key, value in decision.items() if key != "request"},
            "advisory": evidence.ADVISORY,
        }
    }
