"""Requests and replies in terms of no API. Translation is one API's reader and another's writer, over these."""
