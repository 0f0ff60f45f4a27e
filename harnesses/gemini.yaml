title: Gemini CLI
driver: acp
command: gemini
install: npm install -g @google/gemini-cli
login: set GEMINI_API_KEY, and choose it with /auth; a Google login is not carried over
capabilities: {steer: false, reportsFailures: true, usage: tokens}
enforces: [skills, mcpServers]
tested: "0.72"
settingsFiles: [settings.json, .env]

stateVariable: GEMINI_CLI_HOME
stateSuffix: .gemini
stateFolder: .gemini

passEnv: [GEMINI_API_KEY*, GEMINI_MODEL, GOOGLE_API_KEY, GOOGLE_CLOUD_LOCATION, GOOGLE_CLOUD_PROJECT, GOOGLE_GE*]
dropEnv: [GEMINI_CLI*]
env:
  # This makes it run as one process instead of two.
  GEMINI_CLI_NO_RELAUNCH: "true"
  GEMINI_CLI_TRUST_WORKSPACE: "true"

profiles:
  gemini-acp:
    description: Your settings, keys, instructions, skills, policies and extensions, without your MCP servers.
    args: [--acp]
    options:
      copy: [settings.json, .env]
      share: ["*.md", "skills/*", "extensions/*", agents, commands, hooks, policies]
      shareFromHome: [.agents/skills]
      # `gemini extensions link` leaves only this file in the extension's folder.
      pointerFiles: {extensions/*/.gemini-extension-install.json: source}
      keyedByProject: [extensions/extension-enablement.json]
      fileVariables: [GEMINI_CLI_SYSTEM_DEFAULTS_PATH, GEMINI_CLI_SYSTEM_SETTINGS_PATH, GEMINI_SYSTEM_MD]
      projectFiles: [GEMINI.md, .gemini/.env, ".gemini/*.md", .gemini/commands, .gemini/agents/*, .gemini/skills/*]
      projectGuards: [.geminiignore]
      ruleFiles: [policies/*.toml, extensions/*/policies/*.toml]
      askingRule: ask_user
      rootOwnedGuards: [/etc/gemini-cli/policies, /etc/gemini-cli/settings.json, $GEMINI_CLI_SYSTEM_SETTINGS_PATH]
      settings:
        file: settings.json
        projectFile: .gemini/settings.json
        commands: [hooks.*.*.hooks.*.command, tools.callCommand, tools.discoveryCommand]
        disabledCommands: hooksConfig.disabled
        projectVariables: [CLAUDE_PROJECT_DIR, GEMINI_CWD, GEMINI_PROJECT_DIR]
        folders: [context.includeDirectories]
        guardPaths: [adminPolicyPaths, policyPaths, context.fileFiltering.customIgnoreFilePaths]
        rules: [tools.exclude]
        guards: [hooks, mcp.excluded, skills.disabled, tools.exclude]
        allowLists: [mcp.allowed, tools.core]
        # Over ACP it runs tools without its hooks for them. Its hooks for prompts and model calls do run.
        ignoredGuards: [hooks.BeforeTool, hooks.AfterTool]
        ignored: [hooks.SessionStart, hooks.SessionEnd]
        extensionHooks: extensions/*/hooks/hooks.json
        servers:
          key: mcpServers
          urlKeys: [httpUrl, url]
          excluded: mcp.excluded
          allowed: mcp.allowed
          extensionFiles: extensions/*/gemini-extension.json
      provider: google
      modelFlag: --model
      countsThoughtsApart: true
      omitsSubagentUsage: true
      closedNetworkSettings:
        settings.json:
          # Google's servers run these tools, so the sandbox's network does not limit what they reach.
          tools: {exclude: [google_web_search, web_fetch]}
          # Otherwise its telemetry would be reported as a connection that the worker needed.
          privacy: {usageStatisticsEnabled: false}
