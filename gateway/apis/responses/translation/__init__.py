"""Reads Responses into the neutral terms, and writes it from them."""
