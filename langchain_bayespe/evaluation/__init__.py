"""Judging what can be certified: before it ships, and after."""
