"""Roles: reading agent files of several dialects into one model, finding them, and composing them."""
