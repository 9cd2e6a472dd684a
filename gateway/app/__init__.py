"""Puts the parts together: `process` builds and runs one gateway, and `workers` runs several on one socket."""
