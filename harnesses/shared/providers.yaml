# Model providers, by the ids that harnesses give them. A test compares this file with the catalogues of the installed
# harnesses. OpenCode's catalogue comes from models.dev.
#
# hosts: what a worker with a closed network may reach, when that provider is in use. A host with a ${VARIABLE} counts
#   only if the variable is set. `subscriptionHosts` replaces the list for a login, and `urlVariable` for anyone.
# variables: what every worker of a harness with `passProviderKeys` gets. They are named one by one, because a pattern
#   such as *_API_KEY would hand a worker the keys of services that have nothing to do with models.
# variablesInUse: what a worker gets only when that provider is in use, since many of these open more than a model.
# headersVariable: the variable that holds custom headers for the provider, one on each line.
# mustBeNamed: a worker gets those variables only if the user's own settings name the provider.
# loginFolder: the folder in the home where the provider's own tools keep a login. A sandbox hides it.
302ai: {hosts: [api.302.ai], variablesInUse: [302AI_API_KEY]}
abacus: {hosts: [routellm.abacus.ai], variablesInUse: [ABACUS_API_KEY]}
abliteration-ai: {hosts: [api.abliteration.ai], variablesInUse: [ABLIT_KEY]}
above: {hosts: [api.above.dev], variablesInUse: [ABOVE_API_KEY]}
agentrouter: {hosts: [agentrouter.org], variablesInUse: [AGENTROUTER_API_KEY]}
agnes: {hosts: [apihub.agnes-ai.com], variablesInUse: [AGNES_API_KEY]}
ai-router: {hosts: [api.ai-router.dev], variablesInUse: [AI_ROUTER_API_KEY]}
ai21: {hosts: [api.ai21.com], variablesInUse: [AI21_API_KEY]}
aiand: {hosts: [api.aiand.com], variablesInUse: [AIAND_API_KEY]}
aihubmix: {hosts: [aihubmix.com], variablesInUse: [AIHUBMIX_API_KEY]}
aimlapi: {hosts: [api.aimlapi.com], variablesInUse: [AIMLAPI_API_KEY]}
ainetcafe: {hosts: [microquickjs.com], variablesInUse: [AINETCAFE_API_KEY]}
aixy: {hosts: [api.aixy-gateway.com], variablesInUse: [AIXY_API_KEY]}
aki-io: {hosts: [aki.io], variablesInUse: [AKI_IO_API_KEY]}
alibaba: {hosts: [dashscope-intl.aliyuncs.com], variables: [DASHSCOPE_API_KEY]}
alibaba-cn: {hosts: [dashscope.aliyuncs.com], variables: [DASHSCOPE_API_KEY]}
alibaba-coding-plan: {hosts: [coding-intl.dashscope.aliyuncs.com], variablesInUse: [ALIBABA_CODING_PLAN_API_KEY]}
alibaba-coding-plan-cn: {hosts: [coding.dashscope.aliyuncs.com], variablesInUse: [ALIBABA_CODING_PLAN_API_KEY]}
alibaba-token-plan: {hosts: [token-plan.ap-southeast-1.maas.aliyuncs.com], variablesInUse: [ALIBABA_TOKEN_PLAN_API_KEY]}
alibaba-token-plan-cn: {hosts: [token-plan.cn-beijing.maas.aliyuncs.com], variablesInUse: [ALIBABA_TOKEN_PLAN_API_KEY]}
amazon-bedrock: &bedrock
  hosts:
    - "bedrock-runtime.${AWS_REGION}.amazonaws.com"
    - "bedrock-runtime.${AWS_DEFAULT_REGION}.amazonaws.com"
    - bedrock-mantle.us-east-1.api.aws
    - bedrock-runtime.eu-central-1.amazonaws.com
    - bedrock-runtime.us-east-1.amazonaws.com
    - "bedrock-mantle.${AWS_REGION}.api.aws"
  variables: [AWS_BEARER_TOKEN_BEDROCK, AWS_REGION]
  variablesInUse:
    - AWS_ACCESS_KEY_ID
    - AWS_SECRET_ACCESS_KEY
    - AWS_SESSION_TOKEN
    - AWS_DEFAULT_REGION
    - AWS_BEDROCK_*
    - AWS_ROLE_ARN
    - AWS_ROLE_SESSION_NAME
    - AWS_WEB_IDENTITY_TOKEN_FILE
    - AWS_CONTAINER_*
    - AWS_ENDPOINT_URL_BEDROCK_RUNTIME
  urlVariable: AWS_ENDPOINT_URL_BEDROCK_RUNTIME
  loginFolder: .aws
ambient: {hosts: [api.ambient.xyz], variablesInUse: [AMBIENT_API_KEY]}
amd: {hosts: [developer.amd.com.cn], variablesInUse: [AMD_API_KEY]}
ant-ling: {hosts: [api.ant-ling.com], variablesInUse: [ANT_LING_API_KEY]}
anthropic:
  hosts: [api.anthropic.com]
  variables: [ANTHROPIC_*]
  urlVariable: ANTHROPIC_BASE_URL
  headersVariable: ANTHROPIC_CUSTOM_HEADERS
anyapi: {hosts: [api.anyapi.ai], variablesInUse: [ANYAPI_API_KEY]}
arcee: {hosts: [api.arcee.ai], variablesInUse: [ARCEE_API_KEY]}
atomic-chat: {hosts: ["http://127.0.0.1:1337/v1"], variablesInUse: [ATOMIC_CHAT_API_KEY]}
auriko: {hosts: [api.auriko.ai], variablesInUse: [AURIKO_API_KEY]}
azure:
  hosts:
    - "${AZURE_RESOURCE_NAME}.openai.azure.com"
    - "${AZURE_OPENAI_RESOURCE_NAME}.openai.azure.com"
    - "${AZURE_RESOURCE_NAME}.services.ai.azure.com"
  variables: [AZURE_OPENAI_*, AZURE_RESOURCE_NAME]
  variablesInUse: [AZURE_API_KEY]
  urlVariable: AZURE_OPENAI_BASE_URL
azure-cognitive-services:
  hosts:
    - "${AZURE_COGNITIVE_SERVICES_RESOURCE_NAME}.cognitiveservices.azure.com"
    - "${AZURE_COGNITIVE_SERVICES_RESOURCE_NAME}.services.ai.azure.com"
  variablesInUse: [AZURE_COGNITIVE_SERVICES_API_KEY, AZURE_COGNITIVE_SERVICES_RESOURCE_NAME]
bailing: {hosts: [api.tbox.cn], variablesInUse: [BAILING_API_TOKEN]}
baseten: {hosts: [inference.baseten.co], variables: [BASETEN_API_KEY]}
bedrock: *bedrock
bee: {hosts: [api.bee.heossi.com], variablesInUse: [BEE_API_KEY]}
berget: {hosts: [api.berget.ai], variablesInUse: [BERGET_API_KEY]}
blueclaw: {hosts: [openai.blueclaw.network], variablesInUse: [BLUECLAW_API_KEY]}
bothub: {hosts: [openai.bothub.ru], variablesInUse: [BOTHUB_API_KEY]}
boundless: {hosts: [api.inference.boundless.network], variablesInUse: [BOUNDLESS_API_KEY]}
cerebras: {hosts: [api.cerebras.ai], variables: [CEREBRAS_API_KEY]}
chutes: {hosts: [llm.chutes.ai], variablesInUse: [CHUTES_API_KEY]}
clarifai: {hosts: [api.clarifai.com], variablesInUse: [CLARIFAI_PAT]}
claudinio: {hosts: [api.claudin.io], variablesInUse: [CLAUDINIO_API_KEY]}
cline-pass: {hosts: [api.cline.bot], variablesInUse: [CLINE_API_KEY]}
cloudferro-sherlock: {hosts: [api-sherlock.cloudferro.com], variablesInUse: [CLOUDFERRO_SHERLOCK_API_KEY]}
cloudflare-ai-gateway:
  hosts: [gateway.ai.cloudflare.com]
  variablesInUse: [CLOUDFLARE_ACCOUNT_ID, CLOUDFLARE_GATEWAY_ID, CF_AIG_TOKEN, CLOUDFLARE_API_KEY, CLOUDFLARE_API_TOKEN]
cloudflare-workers-ai: {hosts: [api.cloudflare.com], variablesInUse: [CLOUDFLARE_API_KEY, CLOUDFLARE_ACCOUNT_ID]}
cohere: {hosts: [api.cohere.com, api.cohere.ai], variablesInUse: [COHERE_API_KEY]}
commandcode: {hosts: [api.commandcode.ai], variablesInUse: [CMD_API_KEY]}
coralbricks: {hosts: [inference.coralbricks.ai], variablesInUse: [CORAL_API_KEY]}
cortecs: {hosts: [api.cortecs.ai], variablesInUse: [CORTECS_API_KEY]}
crossmodel: {hosts: [api.crossmodel.ai], variablesInUse: [CROSSMODEL_API_KEY]}
crusoe: {hosts: [api.inference.crusoecloud.com], variablesInUse: [CRUSOE_API_KEY]}
daoxe: {hosts: [daoxe.com], variablesInUse: [DAOXE_API_KEY]}
dashscope: {hosts: [dashscope-intl.aliyuncs.com], variables: [DASHSCOPE_API_KEY]}
databricks: {hosts: ["${DATABRICKS_HOST}"], variablesInUse: [DATABRICKS_HOST, DATABRICKS_TOKEN]}
deepinfra: {hosts: [api.deepinfra.com], variablesInUse: [DEEPINFRA_API_KEY]}
deepseek: {hosts: [api.deepseek.com], variables: [DEEPSEEK_API_KEY]}
digitalocean: {hosts: [inference.do-ai.run], variablesInUse: [DIGITALOCEAN_ACCESS_TOKEN]}
dinference: {hosts: [api.dinference.com], variablesInUse: [DINFERENCE_API_KEY]}
drun: {hosts: [chat.d.run], variablesInUse: [DRUN_API_KEY]}
ebcloud: {hosts: [maas-api.ebcloud.com], variablesInUse: [EBCLOUD_API_KEY]}
echo: {hosts: [echo.tracerml.ai], variablesInUse: [ECHO_API_KEY]}
edenai: {hosts: [api.edenai.run], variablesInUse: [EDENAI_API_KEY]}
empiriolabs: {hosts: [api.empiriolabs.ai], variablesInUse: [EMPIRIOLABS_API_KEY]}
engy: {hosts: [api.engy.ai], variablesInUse: [ENGY_API_KEY]}
evroc: {hosts: [models.think.evroc.com], variablesInUse: [EVROC_API_KEY]}
fastrouter: {hosts: [go.fastrouter.ai], variablesInUse: [FASTROUTER_API_KEY]}
fireworks: {hosts: [api.fireworks.ai], variables: [FIREWORKS_API_KEY]}
fireworks-ai: {hosts: [api.fireworks.ai], variables: [FIREWORKS_API_KEY]}
freemodel: {hosts: [api.freemodel.dev, cc.freemodel.dev], variablesInUse: [FREEMODEL_API_KEY]}
friendli: {hosts: [api.friendli.ai], variablesInUse: [FRIENDLI_TOKEN]}
frogbot: {hosts: [app.frogbot.ai], variablesInUse: [FROGBOT_API_KEY]}
github-copilot:
  hosts: ["*.githubcopilot.com"]
  variables: [COPILOT_GITHUB_TOKEN]
  variablesInUse: [GITHUB_TOKEN]
  mustBeNamed: true
gitlab:
  hosts: [gitlab.com, cloud.gitlab.com, "${GITLAB_INSTANCE_URL}"]
  variablesInUse: [GITLAB_INSTANCE_URL, GITLAB_TOKEN]
  mustBeNamed: true
gmicloud: {hosts: [api.gmi-serving.com], variablesInUse: [GMICLOUD_API_KEY]}
google:
  hosts: [generativelanguage.googleapis.com]
  variables: [GEMINI_API_KEY, GOOGLE_API_KEY, GOOGLE_GENERATIVE_AI_API_KEY]
  urlVariable: GOOGLE_GEMINI_BASE_URL
google-ai-ultra: {hosts: [generativelanguage.googleapis.com]}
google-vertex: &vertex
  hosts:
    - aiplatform.googleapis.com
    - us-central1-aiplatform.googleapis.com
    - "${GOOGLE_CLOUD_LOCATION}-aiplatform.googleapis.com"
    - "${GOOGLE_VERTEX_LOCATION}-aiplatform.googleapis.com"
    - "${VERTEX_LOCATION}-aiplatform.googleapis.com"
    - aiplatform.eu.rep.googleapis.com
    - aiplatform.us.rep.googleapis.com
    - oauth2.googleapis.com
  variables: [GOOGLE_CLOUD_API_KEY]
  variablesInUse:
    - GOOGLE_APPLICATION_CREDENTIALS
    - GOOGLE_CLOUD_PROJECT
    - GOOGLE_CLOUD_LOCATION
    - GOOGLE_VERTEX_*
    - GCLOUD_PROJECT
    - GCP_PROJECT
    - VERTEX_LOCATION
  loginFolder: .config/gcloud
google-vertex-anthropic: *vertex
greenpt: {hosts: [api.greenpt.ai], variablesInUse: [GREENPT_API_KEY]}
groq: {hosts: [api.groq.com], variables: [GROQ_API_KEY]}
helicone: {hosts: [ai-gateway.helicone.ai], variablesInUse: [HELICONE_API_KEY]}
hetzner: {hosts: [inference.hetzner.com], variablesInUse: [HETZNER_API_KEY]}
hpc-ai: {hosts: [api.hpc-ai.com], variablesInUse: [HPC_AI_API_KEY]}
huggingface: {hosts: [router.huggingface.co], variablesInUse: [HF_TOKEN]}
hyper: {hosts: [hyper.charm.land], variablesInUse: [HYPER_API_KEY]}
impossibl: {hosts: [api.impossibl.com], variablesInUse: [IMPOSSIBL_API_KEY]}
inception: {hosts: [api.inceptionlabs.ai], variablesInUse: [INCEPTION_API_KEY]}
inceptron: {hosts: [api.inceptron.io], variablesInUse: [INCEPTRON_API_KEY]}
inco: {hosts: [api.inco.ai], variablesInUse: [INCO_API_KEY]}
infer: {hosts: [infer.flow7.org], variablesInUse: [INFER_API_KEY]}
inference: {hosts: [inference.net], variablesInUse: [INFERENCE_API_KEY]}
inferx: {hosts: [model.inferx.net], variablesInUse: [INFERX_API_KEY]}
infomaniak: {hosts: [api.infomaniak.com], variablesInUse: [INFOMANIAK_API_KEY, INFOMANIAK_PRODUCT_ID]}
io-net: {hosts: [api.intelligence.io.solutions], variablesInUse: [IOINTELLIGENCE_API_KEY]}
iteracompute: {hosts: [api.iteracompute.com], variablesInUse: [ITERACOMPUTE_API_KEY]}
jalapeno: {hosts: [api.jalapeno-cloud.ai], variablesInUse: [JALAPENO_API_KEY]}
jiekou: {hosts: [api.jiekou.ai], variablesInUse: [JIEKOU_API_KEY]}
kenari: {hosts: [kenari.id], variablesInUse: [KENARI_API_KEY]}
kilo: {hosts: [api.kilo.ai], variablesInUse: [KILO_API_KEY]}
kimi-code-plan-cn: {hosts: [api.kimi.com], variables: [KIMI_API_KEY]}
kimi-code-plan-global: {hosts: [api.kimi.ai], variables: [KIMI_API_KEY]}
kimi-coding: {hosts: [api.kimi.com], variables: [KIMI_API_KEY]}
klokintegration: {hosts: [api-gw.klok.ipaas.se], variablesInUse: [KLOKINTEGRATION_API_KEY]}
kosmik: {hosts: [api.koscompute.com], variablesInUse: [KOSMIK_API_KEY]}
kuae-cloud-coding-plan: {hosts: [coding-plan-endpoint.kuaecloud.net], variablesInUse: [KUAE_API_KEY]}
lilac: {hosts: [api.getlilac.com], variablesInUse: [LILAC_API_KEY]}
liquid: {hosts: [router.inference.ai.exchange], variablesInUse: [LIQUID_API_KEY]}
llama.cpp:
  hosts: ["http://127.0.0.1:9931"]
  variablesInUse: [LLAMA_API_KEY, LLAMA_BASE_URL]
  urlVariable: LLAMA_BASE_URL
llmgateway: {hosts: [api.llmgateway.io], variablesInUse: [LLMGATEWAY_API_KEY]}
llmgateway-providers: {hosts: [api.llmgateway.io], variablesInUse: [LLMGATEWAY_API_KEY]}
llmtech: {hosts: [api.llmtech.eu], variablesInUse: [LLMTECH_API_KEY]}
llmtr: {hosts: [llmtr.com], variablesInUse: [LLMTR_API_KEY]}
lmstudio: {hosts: ["http://127.0.0.1:1234/v1"], variablesInUse: [LMSTUDIO_API_KEY]}
longcat: {hosts: [api.longcat.chat], variablesInUse: [LONGCAT_API_KEY]}
lowrouter: {hosts: [api.lowrouter.ai], variablesInUse: [LOWROUTER_API_KEY]}
lucidquery: {hosts: [api.lucidquery.com], variablesInUse: [LUCIDQUERY_API_KEY]}
lynkr: {hosts: ["http://127.0.0.1:8081/v1"], variablesInUse: [LYNKR_API_KEY]}
meganova: {hosts: [api.meganova.ai], variablesInUse: [MEGANOVA_API_KEY]}
melious: {hosts: [api.melious.ai], variablesInUse: [MELIOUS_API_KEY]}
merge-gateway: {hosts: [api-gateway.merge.dev], variablesInUse: [MERGE_GATEWAY_API_KEY]}
meta: {hosts: [api.meta.ai], variables: [META_API_KEY], variablesInUse: [META_MODEL_API_KEY]}
minimax: {hosts: [api.minimax.io], variables: [MINIMAX_API_KEY]}
minimax-cn: {hosts: [api.minimaxi.com, api.minimax.cn], variables: [MINIMAX_CN_API_KEY, MINIMAX_API_KEY]}
minimax-cn-coding-plan: {hosts: [api.minimax.cn], variables: [MINIMAX_API_KEY]}
minimax-coding-plan: {hosts: [api.minimax.io], variables: [MINIMAX_API_KEY]}
mistral: {hosts: [api.mistral.ai], variables: [MISTRAL_API_KEY]}
mixlayer: {hosts: [models.mixlayer.ai], variablesInUse: [MIXLAYER_API_KEY]}
moark: {hosts: [moark.com], variablesInUse: [MOARK_API_KEY]}
modal: {hosts: [inference.us-west.modal.direct], variablesInUse: [MODAL_PROXY_TOKEN]}
model-oracle-ai: {hosts: [api.modeloracle.com], variablesInUse: [MODEL_ORACLE_API_KEY]}
modelis: {hosts: [modelishub.com], variablesInUse: [MODELIS_API_KEY]}
modelscope: {hosts: [api-inference.modelscope.cn], variablesInUse: [MODELSCOPE_API_KEY]}
modular: {hosts: [api.modular.com], variablesInUse: [MODULAR_API_KEY]}
moonshotai: {hosts: [api.moonshot.ai], variables: [MOONSHOT_API_KEY]}
moonshotai-cn: {hosts: [api.moonshot.cn], variables: [MOONSHOT_API_KEY]}
morph: {hosts: [api.morphllm.com], variablesInUse: [MORPH_API_KEY]}
munito: {hosts: [api.munito.ai], variablesInUse: [MUNITO_API_KEY]}
munito-eu: {hosts: [api.eu.munito.ai], variablesInUse: [MUNITO_API_KEY]}
nan: {hosts: [api.nan.builders], variablesInUse: [NAN_API_KEY]}
nano-gpt: {hosts: [nano-gpt.com], variablesInUse: [NANO_GPT_API_KEY]}
nearai: {hosts: [cloud-api.near.ai], variablesInUse: [NEARAI_API_KEY]}
nebius: {hosts: [api.tokenfactory.nebius.com], variablesInUse: [NEBIUS_API_KEY]}
neon: {hosts: ["${NEON_AI_GATEWAY_BASE_URL}"], variablesInUse: [NEON_AI_GATEWAY_BASE_URL, NEON_AI_GATEWAY_TOKEN]}
neosmith: {hosts: [router.neosmith.ai], variablesInUse: [NEOSMITH_API_KEY]}
neuralwatt: {hosts: [api.neuralwatt.com], variablesInUse: [NEURALWATT_API_KEY]}
nova: {hosts: [api.nova.amazon.com], variablesInUse: [NOVA_API_KEY]}
novita-ai: {hosts: [api.novita.ai], variablesInUse: [NOVITA_API_KEY]}
nvidia: {hosts: [integrate.api.nvidia.com, ai.api.nvidia.com], variables: [NVIDIA_API_KEY]}
oci: {hosts: [inference.generativeai.us-chicago-1.oci.oraclecloud.com], variablesInUse: [OCI_GENAI_API_KEY]}
ofox: {hosts: [api.ofox.ai], variablesInUse: [OFOX_API_KEY]}
ollama-cloud: {hosts: [ollama.com], variablesInUse: [OLLAMA_API_KEY]}
openai:
  hosts: [api.openai.com]
  subscriptionHosts: [chatgpt.com]
  variables: [OPENAI_API_KEY, OPENAI_BASE_URL]
  urlVariable: OPENAI_BASE_URL
openai-codex: {hosts: [chatgpt.com]}
opencode: {hosts: [opencode.ai], variables: [OPENCODE_API_KEY]}
opencode-go: {hosts: [opencode.ai], variables: [OPENCODE_API_KEY]}
openreason: {hosts: [api.openreason.app], variablesInUse: [OPENREASON_API_KEY]}
openrouter: {hosts: [openrouter.ai], variables: [OPENROUTER_API_KEY]}
opper: {hosts: [api.opper.ai], variablesInUse: [OPPER_API_KEY]}
orcarouter: {hosts: [api.orcarouter.ai], variablesInUse: [ORCAROUTER_API_KEY]}
ovhcloud: {hosts: [oai.endpoints.kepler.ai.cloud.ovh.net], variablesInUse: [OVHCLOUD_API_KEY]}
pareto: {hosts: [api.paretoinference.com], variablesInUse: [PARETO_API_KEY]}
pendra: {hosts: [api.pendra.ai], variablesInUse: [PENDRA_API_KEY]}
perplexity: {hosts: [api.perplexity.ai], variablesInUse: [PERPLEXITY_API_KEY]}
perplexity-agent: {hosts: [api.perplexity.ai], variablesInUse: [PERPLEXITY_API_KEY]}
pioneer: {hosts: [api.fastino.ai], variablesInUse: [PIONEER_API_KEY]}
poe: {hosts: [api.poe.com], variablesInUse: [POE_API_KEY]}
poolside: {hosts: [inference.poolside.ai], variablesInUse: [POOLSIDE_API_KEY]}
prime: {hosts: [api.pinference.ai], variablesInUse: [PRIME_API_KEY]}
privatemode-ai: {hosts: ["http://localhost:8080/v1"], variablesInUse: [PRIVATEMODE_API_KEY]}
qihang-ai: {hosts: [api.qhaigc.net], variablesInUse: [QIHANG_API_KEY]}
qiniu-ai: {hosts: [api.qnaigc.com], variablesInUse: [QINIU_API_KEY]}
qvac: {variablesInUse: [QVAC_API_KEY]}
qwen-token-plan: {hosts: [token-plan.maas.qwencloudapi.com], variables: [QWEN_*_API_KEY]}
qwen-token-plan-cn:
  hosts: [token-plan.maas.qianwenaiapi.com]
  variables: [QWEN_TOKEN_PLAN_CN_API_KEY, QWEN_TOKEN_PLAN_TEAM_CN_API_KEY]
qwen-token-plan-individual:
  hosts: [token-plan.maas.qwencloudapi.com]
  variables: [QWEN_TOKEN_PLAN_API_KEY, QWEN_TOKEN_PLAN_INDIVIDUAL_API_KEY]
qwen-token-plan-individual-cn:
  hosts: [token-plan.maas.qianwenaiapi.com]
  variables: [QWEN_TOKEN_PLAN_CN_API_KEY, QWEN_TOKEN_PLAN_INDIVIDUAL_CN_API_KEY]
radius: {hosts: [radius.pi.dev], variables: [RADIUS_API_KEY]}
reflection: {hosts: [api.reflection.ai], variablesInUse: [REFLECTION_API_KEY]}
regolo-ai: {hosts: [api.regolo.ai], variablesInUse: [REGOLO_API_KEY]}
requesty: {hosts: [router.requesty.ai], variablesInUse: [REQUESTY_API_KEY]}
routing-run: {hosts: [api.routing.run], variablesInUse: [ROUTING_RUN_API_KEY]}
runinfra: {hosts: [api.runinfra.ai], variablesInUse: [RUNINFRA_GATEWAY_KEY]}
sakana: {hosts: [api.sakana.ai], variablesInUse: [SAKANA_API_KEY]}
salad-cloud: {variablesInUse: [SALAD_CLOUD_API_KEY]}
sambanova: {hosts: [api.sambanova.ai], variablesInUse: [SAMBANOVA_API_KEY]}
sap-ai-core: {variablesInUse: [AICORE_*]}
sarvam: {hosts: [api.sarvam.ai], variablesInUse: [SARVAM_API_KEY]}
scaleway: {hosts: [api.scaleway.ai], variablesInUse: [SCALEWAY_API_KEY]}
scnet-token-plan: {hosts: [api.scnet.cn], variablesInUse: [SCNET_API_KEY]}
scx-ai: {hosts: [api.scx.ai], variablesInUse: [SCX_API_KEY]}
sensenova: {hosts: [token.sensenova.cn], variablesInUse: [SENSENOVA_API_KEY]}
siliconflow: {hosts: [api.siliconflow.com], variablesInUse: [SILICONFLOW_API_KEY]}
siliconflow-cn: {hosts: [api.siliconflow.cn], variablesInUse: [SILICONFLOW_CN_API_KEY]}
snowflake-cortex:
  hosts: ["${SNOWFLAKE_ACCOUNT}.snowflakecomputing.com"]
  variablesInUse: [SNOWFLAKE_ACCOUNT, SNOWFLAKE_CORTEX_PAT]
stackit: {hosts: [api.openai-compat.model-serving.eu01.onstackit.cloud], variablesInUse: [STACKIT_API_KEY]}
standardcompute: {hosts: [api.stdcmpt.com], variablesInUse: [STANDARDCOMPUTE_API_KEY]}
stepfun: {hosts: [api.stepfun.com], variablesInUse: [STEPFUN_API_KEY]}
stepfun-ai: {hosts: [api.stepfun.ai], variablesInUse: [STEPFUN_API_KEY]}
stepfun-ai-step-plan: {hosts: [api.stepfun.ai], variablesInUse: [STEPFUN_API_KEY]}
stepfun-step-plan: {hosts: [api.stepfun.com], variablesInUse: [STEPFUN_API_KEY]}
subconscious: {hosts: [api.subconscious.dev], variablesInUse: [SUBCONSCIOUS_API_KEY]}
submodel: {hosts: [llm.submodel.ai], variablesInUse: [SUBMODEL_INSTAGEN_ACCESS_KEY]}
synthetic: {hosts: [api.synthetic.new], variablesInUse: [SYNTHETIC_API_KEY]}
tempr: {hosts: [api.temprhq.io], variablesInUse: [TEMPR_API_KEY]}
tencent-coding-plan: {hosts: [api.lkeap.cloud.tencent.com], variablesInUse: [TENCENT_CODING_PLAN_API_KEY]}
tencent-token-plan: {hosts: [api.lkeap.cloud.tencent.com], variablesInUse: [TENCENT_TOKEN_PLAN_API_KEY]}
tencent-tokenhub: {hosts: [tokenhub.tencentmaas.com], variablesInUse: [TENCENT_TOKENHUB_API_KEY]}
tensorx: {hosts: [api.tensorx.ai], variablesInUse: [TENSORX_API_KEY]}
the-grid-ai: {hosts: [api.thegrid.ai], variablesInUse: [THEGRID_API_KEY]}
thinkingmachines: {hosts: [tinker.thinkingmachines.dev], variablesInUse: [TINKER_API_KEY]}
tinfoil: {hosts: [inference.tinfoil.sh], variablesInUse: [TINFOIL_API_KEY]}
together: {hosts: [api.together.ai], variables: [TOGETHER_API_KEY]}
togetherai: {hosts: [api.together.xyz], variables: [TOGETHER_API_KEY]}
tokengo: {hosts: [api.tokengo.com], variablesInUse: [TOKENGO_API_KEY]}
tokenrouter: {hosts: [api.tokenrouter.com], variablesInUse: [TOKENROUTER_API_KEY]}
trustedrouter: {hosts: [api.trustedrouter.com], variablesInUse: [TRUSTEDROUTER_API_KEY]}
typesafe: {hosts: [api.typesafe.ai], variablesInUse: [TYPESAFE_API_KEY]}
umans-ai: {hosts: [api.code.umans.ai], variablesInUse: [UMANS_AI_API_KEY]}
umans-ai-coding-plan: {hosts: [api.code.umans.ai], variablesInUse: [UMANS_AI_CODING_PLAN_API_KEY]}
unorouter: {hosts: [api.unorouter.com], variablesInUse: [UNOROUTER_API_KEY]}
upstage: {hosts: [api.upstage.ai], variablesInUse: [UPSTAGE_API_KEY]}
vancine: {hosts: [vancine.com], variablesInUse: [VANCINE_API_KEY]}
venice: {hosts: [api.venice.ai], variablesInUse: [VENICE_API_KEY]}
vercel: {hosts: [ai-gateway.vercel.sh], variables: [AI_GATEWAY_API_KEY]}
vercel-ai-gateway: {hosts: [ai-gateway.vercel.sh], variables: [AI_GATEWAY_API_KEY]}
vispark: {hosts: [api.lab.vispark.in], variablesInUse: [VISPARK_LAB_API_KEY]}
vivgrid: {hosts: [api.vivgrid.com], variablesInUse: [VIVGRID_API_KEY]}
volcengine: {hosts: [ark.cn-beijing.volces.com], variablesInUse: [ARK_API_KEY]}
volcengine-coding-plan: {hosts: [ark.cn-beijing.volces.com], variablesInUse: [ARK_CODING_PLAN_API_KEY]}
vultr: {hosts: [api.vultrinference.com], variablesInUse: [VULTR_API_KEY]}
wafer.ai: {hosts: [pass.wafer.ai], variablesInUse: [WAFER_API_KEY]}
wallaby: {hosts: [api.wallabytoken.com], variablesInUse: [WALLABY_API_KEY]}
wandb: {hosts: [api.inference.wandb.ai], variablesInUse: [WANDB_API_KEY]}
watsonx: {variablesInUse: [WATSONX_AI_APIKEY, WATSONX_AI_PROJECT_ID]}
xai: {hosts: [api.x.ai], variables: [XAI_API_KEY]}
xiaomi: {hosts: [api.xiaomimimo.com], variables: [XIAOMI_*API_KEY]}
xiaomi-token-plan-ams:
  hosts: [token-plan-ams.xiaomimimo.com]
  variables: [XIAOMI_TOKEN_PLAN_AMS_API_KEY, XIAOMI_API_KEY]
xiaomi-token-plan-cn: {hosts: [token-plan-cn.xiaomimimo.com], variables: [XIAOMI_TOKEN_PLAN_CN_API_KEY, XIAOMI_API_KEY]}
xiaomi-token-plan-sgp:
  hosts: [token-plan-sgp.xiaomimimo.com]
  variables: [XIAOMI_TOKEN_PLAN_SGP_API_KEY, XIAOMI_API_KEY]
xpersona: {hosts: [www.xpersona.co], variablesInUse: [XPERSONA_API_KEY]}
zai: {hosts: [api.z.ai], variables: [ZAI_*API_KEY, ZHIPU_API_KEY]}
zai-coding-cn: {hosts: [open.bigmodel.cn], variables: [ZAI_CODING_CN_API_KEY]}
zai-coding-plan: {hosts: [api.z.ai], variables: [ZHIPU_API_KEY]}
zeldoc: {hosts: [api.zeldoc.ai], variablesInUse: [ZELDOC_API_KEY]}
zenifra: {hosts: [ai.zenifra.com], variablesInUse: [ZENIFRA_AI_KEY]}
zenmux: {hosts: [zenmux.ai], variablesInUse: [ZENMUX_API_KEY]}
zhipuai: {hosts: [open.bigmodel.cn], variables: [ZHIPU_API_KEY]}
zhipuai-coding-plan: {hosts: [open.bigmodel.cn], variables: [ZHIPU_API_KEY]}
