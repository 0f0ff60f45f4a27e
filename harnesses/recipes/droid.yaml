# UNTESTED: agent-fleet has never been run with this agent. Check each line against the agent's own manual.
# To use the agent, copy this file to ~/.config/agent-fleet/harnesses/.
title: Droid
driver: acp
command: droid
install: npm install -g @factory/cli
login: set FACTORY_API_KEY; a stored login is not carried over
stateFolder: .factory
passEnv: [FACTORY_API_KEY]

profiles:
  droid-acp:
    description: This recipe is untested.
    args: [exec, --output-format, acp]
    options:
      copy: [settings.json]
      share: [AGENTS.md, "skills/*"]
