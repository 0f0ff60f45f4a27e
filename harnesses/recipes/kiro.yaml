# UNTESTED: agent-fleet has never been run with this agent. Check each line against the agent's own manual.
# To use the agent, copy this file to ~/.config/agent-fleet/harnesses/.
title: Kiro
driver: acp
command: kiro-cli-chat
install: use Kiro's own installer; the PyPI package kiro-cli is another program
login: set KIRO_API_KEY; a stored login is not carried over
stateFolder: .kiro
passEnv: [KIRO_API_KEY]

profiles:
  kiro-acp:
    description: This recipe is untested.
    args: [acp]
    options:
      share: [agents, steering]
