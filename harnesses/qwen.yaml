title: Qwen Code
driver: acp
command: qwen
install: npm install -g @qwen-code/qwen-code
login: run `qwen` and use /auth to set a key; an OAuth login is not carried over
capabilities: {steer: false, reportsFailures: true, usage: tokens}
enforces: [skills, mcpServers]
tested: "0.24"
settingsFiles: [settings.json, .env]

stateVariable: QWEN_HOME
stateFolder: .qwen

passEnv: [OPENAI_MODEL, QWEN_MODEL]
passProviderKeys: true
dropEnv: [QWEN_CODE, QWEN_CODE_*, QWEN_RUNTIME_DIR, QWEN_SANDBOX*]
env:
  # This makes it run as one process instead of two.
  QWEN_CODE_NO_RELAUNCH: "true"

profiles:
  qwen-acp:
    description: Your settings, keys, instructions, skills and extensions, without your MCP servers.
    # Its default mode asks a model whether each command may run, which is the sandbox's job.
    args: [--acp, --approval-mode=yolo]
    options:
      copy: [settings.json, .env]
      share: ["*.md", "skills/*", "extensions/*", agents, commands, hooks, rules]
      projectFiles: [QWEN.md, .qwen/.env, ".qwen/*.md", .qwen/commands, .qwen/agents/*, .qwen/skills/*]
      projectGuards: [.qwenignore]
      settings:
        file: settings.json
        projectFile: .qwen/settings.json
        commands: [hooks.*.*.hooks.*.command, tools.callCommand, tools.discoveryCommand]
        projectVariables: [CLAUDE_PROJECT_DIR, QWEN_PROJECT_DIR]
        folders: [context.includeDirectories]
        rules: [permissions.deny]
        guards: [hooks, mcp.excluded, permissions.deny, tools.exclude]
        allowLists: [mcp.allowed, tools.core]
        withVariables: [modelProviders]
        servers:
          key: mcpServers
          urlKeys: [httpUrl, url]
          excluded: mcp.excluded
          allowed: mcp.allowed
          extensionFiles: extensions/*/qwen-extension.json
      endpointPattern: '"baseUrl"\s*:\s*"(https?://[^"]+)"'
      endpointVariables: [OPENAI_BASE_URL]
      usageInChunks: true
      workerSettings:
        # Each of these calls the model after a turn, which nobody asked for.
        settings.json:
          memory: {enableManagedAutoMemory: false, enableManagedAutoDream: false, enableAutoSkill: false}
          ui: {enableFollowupSuggestions: false}
      closedNetworkSettings:
        settings.json:
          # The provider's servers run this tool, so the sandbox's network does not limit what it reaches.
          permissions: {deny: [web_search]}
          # Otherwise its telemetry would be reported as a connection that the worker needed.
          privacy: {usageStatisticsEnabled: false}
