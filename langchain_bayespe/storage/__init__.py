"""Saved files: their envelope, and one module for each released format."""
