"""A network that `grant` has widened is narrow again when its worker is resumed."""

import pytest


@pytest.mark.parametrize(
    ("flags", "at_spawn"),
    [
        (["--network=none"], "none"),
        (["--network=allowlist"], "allowlist"),
        (["--permission-profile=review-offline"], "none"),
    ],
)
def test_a_granted_network_ends_with_the_worker(services, flags, at_spawn):
    services.ok("spawn", "--id=api", *flags)
    services.ok("grant", "api", "--network=open")
    services.end("api")
    services.ok("spawn", "--id=api")
    assert services.store.worker("api").launch.network == at_spawn
