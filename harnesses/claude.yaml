title: Claude Code
driver: claude
command: claude
install: npm install -g @anthropic-ai/claude-code
login: run `claude` and use /login, or set ANTHROPIC_API_KEY
efforts: [low, medium, high, xhigh, max]
capabilities: {steer: true, opens: true, reportsFailures: true, usage: cost}
resumesElsewhere: true
enforces: [toolLimits, readWithoutShell, toolHooks, skills, mcpServers, nativeAgent]
tested: "2.1"
nativeInstaller: {folder: .local/share/claude, update: [update]}
settingsFiles: [settings.json, .credentials.json, .claude.json, ~/.claude.json]

stateVariable: CLAUDE_CONFIG_DIR
stateFolder: .claude
sessionFolders: [projects]
# It reads these in every folder above the workspace.
instructionFiles: [CLAUDE.md, CLAUDE.local.md, AGENTS.md]

passEnv:
  - ANTHROPIC_*
  - API_TIMEOUT_MS
  - BASH_*_TIMEOUT_MS
  - CLAUDE_CODE_CLIENT_*
  - CLAUDE_CODE_DISABLE_*
  - CLAUDE_CODE_EFFORT_LEVEL
  - CLAUDE_CODE_MAX_*
  - CLAUDE_CODE_OAUTH_TOKEN
  - CLAUDE_CODE_SKIP_*_AUTH
  - CLAUDE_CODE_SUBAGENT_MODEL
  - CLAUDE_CODE_USE_*
  - DISABLE_*
  - ENABLE_TOOL_SEARCH
  - MAX_THINKING_TOKENS
# Not even a trusted worker inherits these: they belong to the session of the agent that spawned it.
dropEnv: [CLAUDECODE, CLAUDE_CODE_*, CLAUDE_SECURESTORAGE_CONFIG_DIR]
env:
  DISABLE_AUTOUPDATER: "1"
  # Each of these starts turns that nobody asked for.
  CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1"
  CLAUDE_CODE_DISABLE_CRON: "1"

profiles:
  claude-safe:
    adapters: [cci]
    description: Your settings, instructions and skills, without MCP servers.
    args:
      - --strict-mcp-config
      - &no-side-channels --disallowedTools=AskUserQuestion,ListAgents,Monitor,RemoteTrigger,ScheduleWakeup,SendMessage
  claude-minimal:
    adapters: [ccim]
    description: As claude-safe, with the shell, file and skill tools alone.
    fleetTools: false
    args: [--strict-mcp-config]
    options: {tools: [Bash, Edit, Read, Skill, Write]}
  claude-trusted:
    description: As claude-safe, with your MCP servers and the repository's. Needs the trusted permission profile.
    needsPermissionProfile: trusted
    args: [*no-side-channels]
    options: {mcpServers: true}
