# UNTESTED: agent-fleet has never been run with this agent. Check each line against the agent's own manual.
# To use the agent, copy this file to ~/.config/agent-fleet/harnesses/.
title: Goose
driver: acp
command: goose
install: use Goose's own installer; the PyPI package goose-ai is another program
login: set your provider's key in a variable; the keyring is out of reach
stateFolder: .config/goose
passEnv: [GOOSE_MODEL, GOOSE_PROVIDER]
passProviderKeys: true
env:
  GOOSE_DISABLE_KEYRING: "1"

profiles:
  goose-acp:
    description: This recipe is untested.
    args: [acp]
    options:
      copy: [config.yaml]
