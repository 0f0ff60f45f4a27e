"""Drives Pi."""
