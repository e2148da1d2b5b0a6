"""Certificates, and all that keeps them true."""
