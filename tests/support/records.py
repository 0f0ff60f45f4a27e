"""Records for the tests that need no unit."""

import asyncio

from fleet.credentials.environment import draft_environment, save_environment
from fleet.model.launch import Capabilities, Launch
from fleet.model.message import Message
from fleet.model.worker import Conversation, Worker

LAUNCH = Launch(
    harness="claude",
    profile="claude-safe",
    permission_profile="builder-restricted",
    model=None,
    effort=None,
    role=None,
    role_instructions="",
    caller_instructions="",
    writes=True,
    stop_seconds=5,
    cwd="/project",
    repository="/project",
    command="/bin/claude",
    start_seconds=60,
    one_shot=False,
    title="Claude Code",
    install="",
    login_hint="",
    capabilities=Capabilities(),
)


def a_worker(state, spawn_id="run", **fields):
    fixed = {"id": "api", "manager": "operator", "unit": "api.service", "launch": LAUNCH, "started_at": 0}
    return Worker(
        spawn_id=spawn_id, run_id=spawn_id, state=state, conversation=Conversation(id="talk"), **fixed | fields
    )


def a_message(message_id, state, **fields):
    return Message(id=message_id, worker="api", spawn_id="run", sender="operator", state=state, created_at=0, **fields)


def save_variables(paths, spawn_id, env):
    """Give a worker that a test has stored itself the saved environment that a spawn would."""

    async def save():
        async with draft_environment(paths, env, {}) as draft:
            save_environment(paths, spawn_id, draft)

    asyncio.run(save())
