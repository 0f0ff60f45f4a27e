# `setup` has a manager forward these variables to agent-fleet even if they are not set yet. They are the usual keys
# and addresses that no harness file names exactly.
variables: [ANTHROPIC_API_KEY, ANTHROPIC_AUTH_TOKEN, ANTHROPIC_BASE_URL, CODEX_API_KEY]
