"""Lets a sandbox download from the user's private registries and git repositories, without holding their tokens."""
