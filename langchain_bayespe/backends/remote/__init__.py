"""Models behind requests: the limiter, reading top tokens, replicas, and one module for each kind of server."""
