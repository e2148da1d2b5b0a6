"""Middleware for `create_agent`."""

from langchain_bayespe.extras import needs_extra

with needs_extra("agents"):
    import langchain.agents.middleware  # noqa: F401
