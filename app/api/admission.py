"""Limits on the requests and bytes in flight, so that overload causes rejections, not failure."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Self

from prometheus_client import Gauge
from starlette.types import Scope

from app.api.transfer import LIGHT_BODY_BYTES, BodyReader, is_multipart
from app.core.errors import Overloaded
from app.core.settings import Settings

_MAX_LIGHT_REQUESTS = 256
# One API key may have this many times a workload's heavy requests, including its lagging uploads.
_WORKLOADS_PER_KEY = 4
_IN_FLIGHT = Gauge("samplewise_requests_in_flight", "Requests admitted and not yet completed", ["weight"])


@dataclass(frozen=True)
class Workload:
    """The requests of one API key to one route. Each workload has its own queue for the process pool."""

    key_name: str | None
    weight: Literal["light", "heavy"]
    # Admission precedes routing. These path segments identify a route without the parameters between them.
    resource: str
    action: str

    @classmethod
    def from_request(cls, scope: Scope, headers: Mapping[str, str]) -> Self:
        segments = scope["path"].removeprefix("/v1/").split("/")
        is_heavy = (
            is_multipart(headers)
            or "transfer-encoding" in headers
            or int(headers.get("content-length", 0)) > LIGHT_BODY_BYTES
            or segments[0] == "erml"
        )
        key_name = getattr(scope["state"]["key"], "name", None)
        return cls(key_name, "heavy" if is_heavy else "light", segments[0], segments[-1])


class AdmissionController:
    """Counts heavy requests, which need the process pool, apart from light ones, which stay fast."""

    def __init__(self, settings: Settings) -> None:
        self._max_requests = settings.processes * settings.queue_per_process
        self._max_bytes = settings.max_upload_bytes
        self._admitted: defaultdict[tuple[str | None, str], dict[BodyReader, Workload]] = defaultdict(dict)
        self._gauges = {weight: _IN_FLIGHT.labels(weight) for weight in ("light", "heavy")}

    @contextmanager
    def admit_request(self, workload: Workload, body: BodyReader) -> Iterator[None]:
        admitted = self._admitted[workload.key_name, workload.weight]
        if not self._has_capacity(workload, admitted):
            raise Overloaded("The service is at capacity. Retry after the time in Retry-After.")
        admitted[body] = workload
        try:
            with self._gauges[workload.weight].track_inprogress():
                yield
        finally:
            del admitted[body]

    def _has_capacity(self, workload: Workload, admitted: Mapping[BodyReader, Workload]) -> bool:
        if workload.weight == "light":
            return len(admitted) < _MAX_LIGHT_REQUESTS
        # A lagging upload costs only a connection, so it does not displace a request that could run.
        sizes = [
            body.size_bytes for body, other in admitted.items() if other == workload and not body.is_lagging
        ]
        return (
            len(admitted) < _WORKLOADS_PER_KEY * self._max_requests
            and len(sizes) < self._max_requests
            and sum(sizes) <= self._max_bytes
        )
