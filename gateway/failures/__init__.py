"""A provider's error, its class, and what each class leads to."""
