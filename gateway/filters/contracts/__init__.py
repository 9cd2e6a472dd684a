"""Output contracts: a reply held to the tools and the output format that its request gave.

`filter` runs the check on a call, and `checker` is the check itself. A violation whose check is UNCHECKED is the
schema's fault: it never passes, but it counts against no model, and another model would do no better.
"""
