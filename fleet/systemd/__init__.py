"""Everything that talks to systemd, or starts it."""
