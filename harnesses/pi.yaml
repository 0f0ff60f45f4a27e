title: Pi
driver: pi
command: pi
install: npm install -g @earendil-works/pi-coding-agent
login: run `pi` and use /login, or set your provider's key
efforts: ["off", minimal, low, medium, high, xhigh, max]
capabilities: {steer: true, opens: true, reportsFailures: true, usage: cost}
enforces: [toolLimits, readWithoutShell, toolHooks, skills, mcpServers]
tested: "1.10"
settingsFiles: [settings.json, models.json, models-store.json, auth.json, extensions]

stateVariable: PI_CODING_AGENT_DIR
stateFolder: .pi/agent
sessionFolders: [sessions]
instructionFiles: [AGENTS.md, AGENTS.override.md, CLAUDE.md]

passEnv: [PI_CACHE_RETENTION, PI_PACKAGE_DIR]
passProviderKeys: true
dropEnv: [PI_*]
env:
  # This skips the version check and the catalogue refresh. The worker has a copy of the user's catalogue.
  PI_OFFLINE: "1"

profiles:
  pi-peer:
    description: Your settings, instructions, skills and extensions, without your MCP servers.
    # Without this it ignores the repository's skills, and doesn't say so.
    args: [--approve]
