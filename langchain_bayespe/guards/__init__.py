"""What is built from classifiers: cascades, RAG, agent middleware and decision models."""
