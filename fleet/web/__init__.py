"""Serves the web pages and the HTTP API. It is a front end, like the command line, and calls the daemon's commands."""
