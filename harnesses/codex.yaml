title: Codex
driver: codex
command: codex
install: npm install -g @openai/codex
login: run `codex login`, or set OPENAI_API_KEY or the variable that your provider's env_key names
efforts: [low, medium, high, xhigh]
capabilities: {steer: true, opens: true, reportsFailures: true, usage: tokens}
resumesElsewhere: true
# It reads files only through its shell.
enforces: [toolLimits, toolHooks, skills, mcpServers]
tested: "0.177"
nativeInstaller: {folder: .codex/packages, update: [update]}
settingsFiles: [config.toml, auth.json, .env]

stateVariable: CODEX_HOME
stateFolder: .codex
sessionFolders: [sessions]

passEnv: [CODEX_CA_CERTIFICATE, CODEX_*_URL_OVERRIDE, OPENAI_BASE_URL, OPENAI_ORGANIZATION, OPENAI_PROJECT]
dropEnv: [CODEX_*]

profiles:
  codex-safe:
    adapters: [coi]
    description: Your settings, instructions and skills, without your MCP servers.
    options:
      config: &unattended
        check_for_update_on_startup: false
        # A login shell may reset PATH, and so lose the caller's tools.
        allow_login_shell: false
        # The key arrives over the protocol, and stays off the disk.
        cli_auth_credentials_store: ephemeral
        features:
          # Otherwise it retries a refused connection for ever.
          unbounded_connection_retries: false
          # A worker's state is new, so each start would download the plugin catalogue again.
          plugins: false
          # A snapshot holds the environment, keys included, and a killed run would leave it behind.
          shell_snapshot: false
          # A goal starts one turn after another, which nobody asked for.
          goals: false
          # These are your ChatGPT account's connectors, such as mail. They act outside the sandbox.
          apps: false
  codex-minimal:
    adapters: [coim]
    description: As codex-safe, without subagents, web search or our tools.
    fleetTools: false
    options:
      config:
        <<: *unattended
        agents: {enabled: false}
        web_search: disabled
