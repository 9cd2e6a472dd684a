"""Reaching providers: a UpstreamRequest goes out and a Reply comes back."""
