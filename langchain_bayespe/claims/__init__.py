"""Checking each claim of an answer against passages."""
