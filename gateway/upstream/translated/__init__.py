"""Everything that needs litellm. Importing this package does not import it: `load` does.

`translate` rewrites a call from one API to another, and its reply back, with no I/O. `LitellmUpstream` reaches the
providers that speak none of our APIs.
"""

from gateway.upstream.translated.loader import load, translate
from gateway.upstream.translated.translation import Translation

__all__ = ["Translation", "load", "translate"]
