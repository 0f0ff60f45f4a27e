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
    description: Your settings, keys, instructions and skills.
    args: [--acp]
    options:
      copy: [settings.json, .env]
      share: ["*.md", "skills/*", commands, policies]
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
