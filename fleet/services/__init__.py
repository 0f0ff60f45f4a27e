"""Holds the services, which do everything that a caller can ask for and check the caller's authority."""
