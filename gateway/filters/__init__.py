"""Steps that a role runs on its requests and their results."""
