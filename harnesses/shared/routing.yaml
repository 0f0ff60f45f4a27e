# The config's defaults that name a harness.
defaultHarness: pi
routing:
  preference: [pi, codex, claude, opencode]
  explicitOnly: [opencode]
  roles:
    advisor: [pi, codex, claude]
    builder: [codex, claude, pi]
    challenger: [pi, codex, claude]
    researcher: [pi, codex, claude]
    reviewer: [pi, codex, claude]
  profilePreferences:
    claude: [claude-safe, claude-minimal]
    codex: [codex-safe, codex-minimal]
    opencode: [opencode-peer, opencode-run]
    pi: [pi-peer]
  capabilities:
    requiresSubagents: [codex, claude]
  modelRouting:
    rules:
      - harness: codex
        patterns: [codex/*, openai/*, codex-*, gpt-*]
      - harness: claude
        patterns: [claude/*, anthropic/*, claude-*, opus, opus-*, sonnet, sonnet-*, haiku, haiku-*, fable, fable-*]
    stripPrefixes:
      claude: [claude/, anthropic/]
      codex: [codex/, openai/]
