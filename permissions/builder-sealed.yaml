description: As builder-restricted, and it reaches only its model and your package registries.
extends: builder-restricted
network: allowlist
allowRegistries: true
