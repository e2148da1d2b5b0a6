"""From prompts to label scores, under one limiter, retry policy and cache."""
