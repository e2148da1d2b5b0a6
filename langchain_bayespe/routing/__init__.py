"""Acting on confidence: chains, cascades, agents and RAG."""
