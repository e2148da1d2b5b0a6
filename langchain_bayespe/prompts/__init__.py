"""Prompt variants, the examples that they show, and writing new instructions."""
