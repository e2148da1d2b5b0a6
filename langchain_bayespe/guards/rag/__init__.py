"""A RAG chain that says "I don't know"."""
