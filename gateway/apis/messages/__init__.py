"""Anthropic's Messages, and its count of tokens."""
