"""Chooses the harness, launch profile, model, effort and permission profile of a spawn, and says why."""
