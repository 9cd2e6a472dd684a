"""A reverse proxy for LLM calls: callers name a role, and the gateway tries its chain of models."""
