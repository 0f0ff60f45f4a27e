# UNTESTED: agent-fleet has never been run with this agent. Check each line against the agent's own manual.
# To use the agent, copy this file to ~/.config/agent-fleet/harnesses/.
title: Cursor
driver: acp
command: cursor-agent
install: use Cursor's own installer; the npm package cursor-agent is another program
login: set CURSOR_API_KEY; a stored login is not carried over
stateFolder: .cursor
passEnv: [CURSOR_API_KEY]

profiles:
  cursor-acp:
    description: This recipe is untested.
    args: [acp]
    options:
      copy: [cli-config.json]
