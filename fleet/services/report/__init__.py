"""Builds the morning report from the records of one repository."""
