"""Choosing the harness, launch profile, model, effort and permission profile, and saying why."""
