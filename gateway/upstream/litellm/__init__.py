"""The only code that imports litellm, which addresses the providers that speak none of our APIs.

Importing this package or `upstream.py` does not import it: `LitellmUpstream.load` does.
"""
