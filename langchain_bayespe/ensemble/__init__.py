"""Prompts and other members, fitted together and served round by round."""
