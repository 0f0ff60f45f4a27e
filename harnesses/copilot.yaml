title: Copilot CLI
driver: acp
command: copilot
install: npm install -g @github/copilot
login: set COPILOT_GITHUB_TOKEN, or COPILOT_PROVIDER_BASE_URL with its key; a stored login is not carried over
# It reports a failed turn as a normal reply. `failurePattern` recognises those that start with its own prefix.
capabilities: {steer: false, reportsFailures: false, usage: tokens}
enforces: [skills, mcpServers]
tested: "1.0"
settingsFiles: [settings.json, mcp-config.json]

stateVariable: COPILOT_HOME
stateFolder: .copilot

# GH_TOKEN and GITHUB_TOKEN open your repositories too, so they need --env.
passEnv: [COPILOT_GH_HOST, COPILOT_GITHUB_TOKEN, COPILOT_MODEL, COPILOT_OFFLINE, COPILOT_PROVIDER_*]
dropEnv: [COPILOT_*]
env:
  COPILOT_AUTO_UPDATE: "false"

profiles:
  copilot-acp:
    description: Your settings, instructions, skills and agents, without your MCP servers or GitHub's.
    # GitHub's own MCP server acts with your token, outside the sandbox.
    args: [--acp, --disable-builtin-mcps]
    options:
      # Its config.json may hold your login, and so stays behind.
      copy: [settings.json]
      share: ["*.md", "skills/*", agents, hooks, instructions]
      leftBehind: {installed-plugins/*: your plugins}
      projectFiles: [AGENTS.md, .github/copilot-instructions.md, .github/instructions/*, .github/skills/*]
      projectGuards: [.github/hooks/*]
      provider: github-copilot
      endpointVariables: [COPILOT_PROVIDER_BASE_URL]
      modelFlag: --model
      # Over ACP it takes no MCP server that is a command.
      serversFile: mcp-config.json
      usageIsCumulative: true
      noticePattern: 'Info: .* Retrying\.\.\.|Warning: \d+ tool call\(s\) had no recorded result.*'
      trimsPrompts: true
      failurePattern: 'Error: '
