title: Hermes
driver: acp
command: hermes
install: uv tool install 'hermes-agent[acp,mcp]'
login: put a key in ~/.hermes/.env; a login in its auth.json is not carried over
# It reports a failed turn as a normal reply. `failurePattern` recognises the usual ones.
capabilities: {steer: false, reportsFailures: false, usage: tokens}
enforces: [skills, mcpServers]
tested: "0.19"
pythonPackage: hermes-agent
settingsFiles: [config.yaml, .env]

stateVariable: HERMES_HOME
stateFolder: .hermes

passEnv: [HERMES_ACCEPT_HOOKS]
passProviderKeys: true
dropEnv: [HERMES_*]
env:
  HERMES_DISABLE_LAZY_INSTALLS: "1"

profiles:
  hermes-acp:
    description: Your settings, keys, instructions, skills, hooks and plugins, without your MCP servers.
    args: [acp]
    options:
      copy: [config.yaml, .env, SOUL.md]
      # Its installer puts the program in hermes-agent. tirith is its command scanner, which each worker would
      # otherwise download, and go without in a closed network.
      share: ["skills/*", "plugins/*", skill-bundles, hermes-agent, bin/tirith]
      leftBehind: {memories/*.md: your memories}
      projectFiles: [.hermes.md, HERMES.md, AGENTS.md, CLAUDE.md]
      settings:
        file: config.yaml
        commands: [hooks.*.*.command]
        approvalsFile: shell-hooks-allowlist.json
        paths: [prefill_messages_file, skills.external_dirs, terminal.shell_init_files]
        guardPaths: [security.tirith_path, security.website_blocklist.shared_files]
        rules: [approvals.deny]
        ignoredGuards: [agent.disabled_toolsets]
        ignored: [platform_toolsets.cli]
        provider: model.provider
        withVariables: [auxiliary, custom_providers, delegation, fallback_model, fallback_providers, model, providers]
        servers: {key: mcp_servers}
      endpointPattern: '(?m)^[^#\n]*base_url"?: *["'']?(https?://[^\s"'']+)'
      profilesFolder: profiles
      usageIsCumulative: true
      omitsUsageIfCut: true
      omitsSubagentUsage: true
      takesHttpServers: true
      trimsPrompts: true
      addedAfterTools: "\n\n"
      failurePattern: '(⚠️ No reply|HTTP \d{3}\b|API call failed|Error: |Context length exceeded|Billing or credits exhausted)'
