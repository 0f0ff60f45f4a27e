"""Names the sandbox promise that is left out of a permission profile's report."""

# This promise depends on a worker's harness and provider, and not on its permission profile or the host.
KEYS_PROMISE = "the model's credentials are out of its reach"
