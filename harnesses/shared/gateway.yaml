# The calls to which the gateway adds a model's credential. Every other call that carries a placeholder is refused.
#
# A call is METHOD and PATH. The path lies below a base URL from the user's settings. For a provider whose base path is
# not known here, it may lie below any path. `*` stands for one segment or part of one, and WEBSOCKET for a handshake.

# These are the model calls, by the API format in which their replies are metered.
modelCalls:
  anthropic: [POST /v1/messages, POST /anthropic/v1/messages]
  responses:
    - POST /responses
    - POST /responses/compact
    - WEBSOCKET /responses
  chat: [POST /chat/completions]
  gemini: ["POST /models/*:generateContent", "POST /models/*:streamGenerateContent"]

# These calls use no tokens.
freeCalls:
  - GET /models
  - GET /models/*
  - POST /v1/messages/count_tokens
  - POST /responses/input_tokens
  - "POST /models/*:countTokens"

# A harness may put one of these between a base URL and a call's path. It may also leave out the `/v1` of a call.
infixes: [/v1, /v1beta, /openai, /openai/v1, /openai/deployments/*, /codex, /backend-api/codex]

# These hosts serve their APIs directly below the infixes, so a call is admitted nowhere else on them.
exactHosts: [api.anthropic.com, api.openai.com, chatgpt.com, generativelanguage.googleapis.com]

# These hosts issue and exchange tokens, so they are never given a credential.
loginHosts:
  - accounts.google.com
  - auth.openai.com
  - claude.ai
  - console.anthropic.com
  - github.com
  - login.microsoftonline.com
  - oauth2.googleapis.com
  - platform.claude.com

# These headers can carry a provider's key, each after this text. A custom header in the settings carries its own.
keyHeaders:
  api-key: ""
  authorization: "Bearer "
  cf-aig-authorization: "Bearer "
  x-api-key: ""
  x-goog-api-key: ""

# The gateway cannot serve these providers, for the reason given. It serves those of clouds.yaml where it can.
unserved:
  amazon-bedrock: &cloud the gateway is not set up for your cloud login
  bedrock: *cloud
  github-copilot: &exchanges its key is exchanged for another token
  gitlab: *exchanges
  google-vertex: *cloud
  google-vertex-anthropic: *cloud
  sap-ai-core: *exchanges
  watsonx: *exchanges

# The gateway serves only these drivers.
#
# budgetStatus: the HTTP status of a refusal over a budget, which must be one that the harness does not retry.
# calls: the harness's own further calls, which are not metered.
# elsewhere: for a provider's usual URL, the calls that the harness makes to another server with the same key.
# apis: the harness's names for the API formats that the gateway knows, as its settings for a provider give them.
# otherApis: the providers that the harness calls in a format that the gateway does not know.
drivers:
  claude:
    budgetStatus: 402
    calls:
      - GET /api/claude_cli/bootstrap
      - GET /api/claude_code/policy_limits
      - GET /api/claude_code/settings
      - GET /api/oauth/profile
  codex:
    budgetStatus: 400
    calls:
      - GET /api/codex/accounts/check
      - GET /backend-api/wham/accounts/check
      - GET /wham/accounts/check
      # Its web search, and its check that a local server is running.
      - POST /alpha/search
      - GET /api/tags
      - GET /api/version
    elsewhere:
      https://api.openai.com: {https://chatgpt.com: [GET /backend-api/codex/models]}
  opencode:
    budgetStatus: 402
    apis:
      - "@ai-sdk/anthropic"
      - "@ai-sdk/azure"
      - "@ai-sdk/cerebras"
      - "@ai-sdk/deepinfra"
      - "@ai-sdk/deepseek"
      - "@ai-sdk/google"
      - "@ai-sdk/groq"
      - "@ai-sdk/mistral"
      - "@ai-sdk/openai"
      - "@ai-sdk/openai-compatible"
      - "@ai-sdk/perplexity"
      - "@ai-sdk/togetherai"
      - "@ai-sdk/xai"
      - "@openrouter/ai-sdk-provider"
    otherApis: [cloudflare-ai-gateway, cohere, merge-gateway, vercel]
  pi:
    budgetStatus: 402
    # It asks llama.cpp's server what a model can do.
    calls: [GET /props]
    apis:
      - anthropic-messages
      - azure-openai-responses
      - google-generative-ai
      - mistral-conversations
      - openai-codex-responses
      - openai-completions
      - openai-responses
    otherApis: [google-ai-ultra, radius, typesafe]
