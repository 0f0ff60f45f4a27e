# The files and folders of a project in which a harness finds hooks, plugins, MCP servers or permissions. A harness that
# the user starts in that project may run what they name, so `checkout` warns when a worker has changed one.
- .agents
- .claude
- .claude-plugin
- .codex
- .codex-plugin
- .cursor
- .gemini
- .hermes
- .mcp.json
- .opencode
- .pi
- opencode.json
- opencode.jsonc
