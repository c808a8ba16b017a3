"""Schemathesis hooks. The configuration that `run_schemathesis` writes loads this file."""

from contextlib import suppress

import schemathesis
from pydantic import HttpUrl


@schemathesis.hook
def before_call(_context, case, _kwargs):
    """Replace a generated webhook URL that the server would store with the server's own loopback URL."""
    if case.path == "/v1/webhooks" and isinstance(case.body, dict):
        with suppress(ValueError):
            HttpUrl(case.body.get("url"))
            case.body["url"] = case.operation.schema.get_base_url()
