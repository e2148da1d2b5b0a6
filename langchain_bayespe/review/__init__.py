"""Rows that wait for people, and new versions from their labels."""
