"""Run coding agents as sandboxed systemd user units."""

__version__ = "0.1.0"
