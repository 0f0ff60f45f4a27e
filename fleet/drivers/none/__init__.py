"""No harness at all: a sandbox that only runs commands."""
