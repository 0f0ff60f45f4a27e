"""Maintains an installation: it has the cleanup, the doctor's checks, the set-up of managers, and updates."""
