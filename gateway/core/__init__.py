"""The nouns that every package shares, with errors, money and JSON. No I/O."""
