"""A reply, whole or streamed, goes through an `Answer`: the provider's `Reader` fills it for the caller's `Writer`."""
