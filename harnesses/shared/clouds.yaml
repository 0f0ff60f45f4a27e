# The calls to Bedrock and Vertex to which the gateway adds the user's cloud login. Every other call is refused.
#
# A call is METHOD and PATH, below the provider's base URL. Each is listed under the API format in which its reply is
# metered, or under `free`. The first match counts. `*` matches within one segment, and `**` across segments.
aws:
  providers: [amazon-bedrock, bedrock]
  calls:
    free:
      - GET /inference-profiles
      - GET /inference-profiles/**
      - POST /model/**/count-tokens
      - POST /anthropic/v1/messages/count_tokens
      - POST /v1/messages/count_tokens
      - GET /models
    # A model's id may be an ARN, which has a slash.
    bedrock:
      - POST /model/**/invoke
      - POST /model/**/invoke-with-response-stream
    converse:
      - POST /model/**/converse
      - POST /model/**/converse-stream
    anthropic: [POST /anthropic/v1/messages, POST /v1/messages]
    responses: [POST /responses, POST /responses/compact, WEBSOCKET /responses]
    chat: [POST /chat/completions]
  # A harness may put one of these between the base URL and a call's path.
  infixes: ["", /v1, /openai/v1]
google:
  providers: [google-vertex, google-vertex-anthropic]
  calls:
    free:
      - POST /publishers/anthropic/models/count-tokens:rawPredict
      - POST /publishers/google/models/*:countTokens
    anthropic:
      - POST /publishers/anthropic/models/*:rawPredict
      - POST /publishers/anthropic/models/*:streamRawPredict
    gemini:
      - POST /publishers/google/models/*:generateContent
      - POST /publishers/google/models/*:streamGenerateContent
    chat: [POST /endpoints/openapi/chat/completions]
  # The user's own projects fill these in, so that no prompt can be sent to somebody else's project.
  infixes:
    - /projects/{project}/locations/*
    - /v1/projects/{project}/locations/*
    - /v1beta1/projects/{project}/locations/*
    - /v1
    - /v1beta1
    - ""
