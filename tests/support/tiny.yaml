title: Tiny agent
driver: acp
command: tiny_agent.py
efforts: [low, high]
capabilities: {reportsFailures: true, usage: tokens}
stateFolder: .tiny
profiles:
  tiny-acp:
    options:
      copy: [settings.json]
