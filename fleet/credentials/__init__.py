"""Finds, saves and redacts secrets on the daemon's side, and keeps subscription logins fresh."""
