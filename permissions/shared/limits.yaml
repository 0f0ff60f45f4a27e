# The defaults of the config's `limits`. Tasks count threads. `cpu` is every core unless it is set.
worker: {memory: 50%, tasks: 4096}
fleet: {memory: 80%, tasks: 32768}
