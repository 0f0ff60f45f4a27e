# Where Agent Intercom Orchestrator keeps its config, which is read while the user has none of ours.
# The file is in ~/FOLDER, or in the folder that the variable names.
variable: PI_CODING_AGENT_DIR
folder: .pi/agent
file: intercom/orchestrator/config.json
