"""Cleanup, the doctor's checks, the set-up of managers' harnesses, and updates."""
