"""Reading YAML into typed settings, and saying where it is wrong."""
