"""A request goes from the caller's API to the provider's by way of chat: each API has `to_chat` and `from_chat`.

litellm knows what each model takes, so it rewrites tools, schemas and settings, and its answers are remembered. A
history is only rearranged, with its long texts left as the caller's own bytes.
"""
