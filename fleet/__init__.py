"""Run coding agents as sandboxed systemd user units."""

__version__ = "0.2.0"
