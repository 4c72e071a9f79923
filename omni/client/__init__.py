"""The Python SDK for the control plane."""

import sys

# httpx imports its own command line, with click, pygments and most of rich, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
