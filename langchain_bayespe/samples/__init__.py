"""Sample data to try things on. It is about a made-up company, and is model-written and model-labelled."""

from pathlib import Path

TICKETS = Path(__file__).with_name("tickets.csv")
"""Support tickets, with the columns `text` and `label`."""

HANDBOOK = Path(__file__).with_name("handbook.md")
"""A help centre, with a paragraph under each heading."""

QUESTIONS = Path(__file__).with_name("questions.csv")
"""Questions about it, with the columns `question` and `answer`. The answer is empty where it has none."""
