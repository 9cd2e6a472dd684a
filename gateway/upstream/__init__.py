"""Reaching providers: an UpstreamRequest goes out and a Reply comes back."""
