"""Each harness's own settings files, as a user of the scripted model would write them.

They leave every default alone, so that no test hides what users get. There are two exceptions. Retries are off so
that a failure is quick, and so is the command scanner of Hermes, which it would have to download.
"""

KEY = "dummy-key-7c1f"
MODELS = ("m1", "some-model", "other")

CODEX_CONFIG = """\
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def harness_settings(url):
    price = {"input": 4, "output": 20}
    cost = {**price, "cacheRead": 0, "cacheWrite": 0}
    pi_models = [{"id": name, "reasoning": True, "contextWindow": 10**7, "cost": cost} for name in MODELS]
    pi_provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "$SCRIPTED_KEY", "models": pi_models}
    variants = {effort: {"reasoningEffort": effort} for effort in ("low", "high")}
    opencode_provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "{env:SCRIPTED_KEY}"},
        "models": {name: {"reasoning": True, "variants": variants, "cost": price} for name in MODELS},
    }
    hermes_model = {"provider": "custom", "default": "m1", "base_url": f"{url}/v1", "context_length": 10**7}
    qwen_limits = {"maxRetries": 0, "retryMaxDelayMs": 1, "contextWindowSize": 10**7}
    qwen_model = {"baseUrl": f"{url}/v1", "envKey": "SCRIPTED_KEY", "generationConfig": qwen_limits}
    return {
        ".codex/config.toml": CODEX_CONFIG.format(url=url),
        ".pi/agent/models.json": {"providers": {"scripted": pi_provider}},
        ".pi/agent/settings.json": {"defaultProvider": "scripted", "defaultModel": "m1", "retry": {"maxRetries": 0}},
        ".config/opencode/opencode.json": {"model": "scripted/m1", "provider": {"scripted": opencode_provider}},
        ".hermes/config.yaml": {
            "model": {**hermes_model, "api_key": "${SCRIPTED_KEY}"},
            "security": {"tirith_enabled": False},
            "agent": {"api_max_retries": 1},
        },
        ".hermes/.env": f"SCRIPTED_KEY={KEY}\n",
        ".qwen/settings.json": {
            "modelProviders": {"openai": [{"id": name, **qwen_model} for name in MODELS]},
            "security": {"auth": {"selectedType": "openai"}},
            "model": {"name": "m1"},
        },
        ".gemini/settings.json": {
            "model": {"name": "gemini-2.5-flash"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "general": {"maxAttempts": 1},
        },
    }
