"""The `samplewise` command."""

import sys

# httpx imports its own optional command line, with click, rich and pygments, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
