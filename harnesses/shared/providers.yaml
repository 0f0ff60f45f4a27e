# Model providers, by the ids that harnesses give them.
# hosts: what a worker with a closed network may reach, when that provider is the one in use.
# variables: what a harness with `passProviderKeys` gets. They are named one by one, because a pattern such as
#   *_API_KEY would hand a worker the keys of services that have nothing to do with models.
amazon-bedrock: {variables: [AWS_BEARER_TOKEN_BEDROCK, AWS_REGION]}
anthropic: {hosts: [api.anthropic.com], variables: [ANTHROPIC_*], urlVariable: ANTHROPIC_BASE_URL}
azure: {variables: [AZURE_OPENAI_*, AZURE_RESOURCE_NAME], urlVariable: AZURE_OPENAI_BASE_URL}
baseten: {hosts: [inference.baseten.co], variables: [BASETEN_API_KEY]}
cerebras: {hosts: [api.cerebras.ai], variables: [CEREBRAS_API_KEY]}
dashscope: {hosts: [dashscope-intl.aliyuncs.com], variables: [DASHSCOPE_API_KEY]}
deepseek: {hosts: [api.deepseek.com], variables: [DEEPSEEK_API_KEY]}
fireworks: {hosts: [api.fireworks.ai], variables: [FIREWORKS_API_KEY]}
github-copilot: {hosts: ["*.githubcopilot.com"], variables: [COPILOT_GITHUB_TOKEN]}
google:
  hosts: [generativelanguage.googleapis.com]
  variables: [GEMINI_API_KEY, GOOGLE_API_KEY, GOOGLE_GENERATIVE_AI_API_KEY]
  urlVariable: GOOGLE_GEMINI_BASE_URL
google-vertex: {hosts: [aiplatform.googleapis.com], variables: [GOOGLE_CLOUD_API_KEY]}
groq: {hosts: [api.groq.com], variables: [GROQ_API_KEY]}
kimi-coding: {hosts: [api.kimi.com], variables: [KIMI_API_KEY]}
meta: {hosts: [api.meta.ai], variables: [META_API_KEY]}
minimax: {hosts: [api.minimax.io], variables: [MINIMAX_API_KEY]}
minimax-cn: {hosts: [api.minimaxi.com], variables: [MINIMAX_CN_API_KEY]}
mistral: {hosts: [api.mistral.ai], variables: [MISTRAL_API_KEY]}
moonshotai: {hosts: [api.moonshot.ai], variables: [MOONSHOT_API_KEY]}
moonshotai-cn: {hosts: [api.moonshot.cn]}
nvidia: {hosts: [integrate.api.nvidia.com], variables: [NVIDIA_API_KEY]}
openai:
  hosts: [api.openai.com]
  subscriptionHosts: [chatgpt.com]
  variables: [OPENAI_API_KEY, OPENAI_BASE_URL]
  urlVariable: OPENAI_BASE_URL
openai-codex: {hosts: [chatgpt.com]}
opencode: {hosts: [opencode.ai], variables: [OPENCODE_API_KEY]}
opencode-go: {hosts: [opencode.ai]}
openrouter: {hosts: [openrouter.ai], variables: [OPENROUTER_API_KEY]}
qwen-token-plan: {hosts: [token-plan.maas.qwencloudapi.com], variables: [QWEN_*_API_KEY]}
radius: {hosts: [radius.pi.dev], variables: [RADIUS_API_KEY]}
together: {hosts: [api.together.ai], variables: [TOGETHER_API_KEY]}
vercel-ai-gateway: {hosts: [ai-gateway.vercel.sh], variables: [AI_GATEWAY_API_KEY]}
xai: {hosts: [api.x.ai], variables: [XAI_API_KEY]}
xiaomi: {hosts: [api.xiaomimimo.com], variables: [XIAOMI_*API_KEY]}
zai: {hosts: [api.z.ai], variables: [ZAI_*API_KEY]}
zhipuai: {hosts: [open.bigmodel.cn], variables: [ZHIPU_API_KEY]}
