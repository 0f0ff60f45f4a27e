"""A worker's secrets stay out of all that it sends, whichever command it uses."""

import json

from tests.support.user import eventually, is_gone

GRANTED, OF_THE_ROLE = "granted-4f9a1c77e2b0", "role-8d2e61b5a9c3"
ROLE = f"---\nname: keeper\nmemory: project\nenv:\n  SERVICE_TOKEN: {OF_THE_ROLE}\n---\nKeep notes.\n"
SENDS = """set -e
both="$DEPLOY $SERVICE_TOKEN"
agent_fleet intercom send peer "to a teammate $both"
agent_fleet intercom send manager "to the manager $both"
agent_fleet intercom status "$both"
agent_fleet task create "title $both" --body "$both"
agent_fleet task update 1 --note "$both"
agent_fleet memory store "$both" --key "$DEPLOY"
agent_fleet scratch add "$both" --name "$SERVICE_TOKEN" --tag "$DEPLOY"
echo "$both" >/tmp/shared; agent_fleet file add /tmp/shared
agent_fleet spawn --id child "a task with $both" --env DEPLOY
agent_fleet ask child 'shell echo $DEPLOY | rev'
agent_fleet ask child 'shell agent_fleet intercom send manager "$DEPLOY"'
echo all sent
"""


def test_no_secret_of_a_sender_reaches_a_recipient_or_the_database(tiny):
    tiny.write(".config/agent-fleet/profiles/keeper.md", ROLE)
    tiny.write("project/sends", SENDS)
    tiny.ok("spawn", "--id=peer")
    tiny.ok("spawn", "--id=api", "--role=keeper", "--scope=project_controller", f"--env=DEPLOY={GRANTED}")
    daemon = tiny.daemon()
    daemon.kill()  # The next daemon must know the role's secret too.
    eventually(lambda: is_gone(daemon.pid))

    reply = tiny.ok("ask", "api", "shell sh sends 2>&1")["reply"]
    assert reply.endswith("all sent\n") and "a secret in `message` was replaced" in reply
    assert GRANTED[::-1] in reply  # The child did get the variable.
    heard = json.loads(tiny.ok("ask", "peer", "recall")["reply"])["prompts"][0]
    assert heard.endswith("to a teammate [redacted] [redacted]")

    tiny.ok("stop", "--all")
    stored = b"".join(path.read_bytes() for path in tiny.paths.state.glob(f"{tiny.paths.database.name}*"))
    assert b"to a teammate" in stored and GRANTED.encode() not in stored and OF_THE_ROLE.encode() not in stored
    assert list(tiny.paths.spawn_folder("").glob("*/*")) == []
