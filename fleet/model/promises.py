"""Names the promises that are reported apart from the others."""

# This one depends on a worker's harness and provider, and not on its permission profile or the host.
KEYS_PROMISE = "the model's credentials are out of its reach"
