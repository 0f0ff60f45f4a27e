"""Runs the reconcile rules in a loop, and carries out their actions."""
