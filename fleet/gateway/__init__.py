"""Runs the gateway, which adds credentials to the model calls of all workers, meters them, and is their proxy."""
