"""Sets aside the warning that every spawn of an ACP agent gives, for tests that count a spawn's other warnings."""


def other_warnings(warnings):
    """Return the warnings without the one which says that the gateway cannot hide the agent's keys."""
    return [warning for warning in warnings if "because the gateway cannot serve" not in warning]
