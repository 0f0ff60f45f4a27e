title: OpenCode
driver: opencode
command: opencode
install: npm install -g opencode-ai
login: run `opencode auth login`, or set your provider's key
# An effort is one of the model's variants, which is checked when the worker starts.
efforts: ["off", minimal, low, medium, high, xhigh, max]
capabilities: {steer: true, opens: true, reportsFailures: true, usage: cost}
enforces: [toolLimits, readWithoutShell, toolHooks, skills, mcpServers, nativeAgent]
tested: "1.19"
nativeInstaller: {folder: .opencode, update: [upgrade]}
effortsAreVariants: true
settingsFiles:
  [config.json, opencode.json, opencode.jsonc, ~/.local/share/opencode/auth.json, ~/.cache/opencode/models.json]

stateVariable: XDG_CONFIG_HOME
stateSuffix: opencode
stateFolder: .config/opencode
sessionFiles: [data/opencode/*.db, data/opencode/*.db-wal, data/opencode/tool-output]

passEnv: [OPENCODE_DISABLE_*, OPENCODE_ENABLE_*, OPENCODE_EXPERIMENTAL*, OPENCODE_MODELS_URL, OPENCODE_PERMISSION]
passProviderKeys: true
dropEnv: [OPENCODE, OPENCODE_*]
env:
  OPENCODE_DISABLE_AUTOUPDATE: "1"

profiles:
  opencode-peer:
    description: Your settings, instructions, skills and plugins, without your MCP servers.
  # This profile uses the server too, because `opencode run` takes its task as an argument, and adds quotes to it.
  opencode-run:
    description: As opencode-peer, but it does one task and then stops.
    mode: one-shot
