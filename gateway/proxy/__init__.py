"""The request path. `handler.py` shows all of it on one page."""
