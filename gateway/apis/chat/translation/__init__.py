"""Reads chat into the neutral terms, and writes it from them."""
