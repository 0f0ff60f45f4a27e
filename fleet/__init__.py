"""Run coding agents as sandboxed systemd user units."""

# The docstring is printed by `--help`, and describes the plugin. docs/reference/python.md describes the library.
__version__ = "0.2.0"
__all__ = ["AsyncFleet", "AsyncWorker", "ErrorCode", "Fleet", "FleetError", "Worker"]


def __getattr__(name: str) -> object:
    """Import the library when one of its names is first used. Every shim and every command imports this file."""
    if name not in __all__:
        raise AttributeError(f"module 'fleet' has no attribute {name!r}")
    return getattr(__import__("fleet.library.fleets", fromlist=[name]), name)
