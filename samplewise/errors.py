"""The SDK's exceptions.

SamplewiseError                    any other status, such as 500
    BadRequestError           400
    UnauthorizedError         401
    ForbiddenError            403
    NotFoundError             404
    ConflictError             409
    LimitExceededError        413
    UnsupportedFormatError    415
    InvalidInputError         422  also a local file that cannot be read
    OverloadedError           429
    UnavailableError          503  also no response, or a response that is not from Samplewise
    JobFailedError                 the awaited job failed or was cancelled
    JobTimeoutError                the awaited job did not finish within `timeout`
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from samplewise.responses import Job


class SamplewiseError(Exception):
    """`code` is stable and meant for programs. `detail` and `problems` are messages for people."""

    status = 500

    def __init__(
        self,
        detail: str,
        *,
        code: str = "error",
        field: str | None = None,
        problems: Sequence[str] = (),
        request_id: str | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code
        self.field = field
        self.problems = list(problems)
        self.request_id = request_id


class BadRequestError(SamplewiseError):
    status = 400


class UnauthorizedError(SamplewiseError):
    status = 401


class ForbiddenError(SamplewiseError):
    status = 403


class NotFoundError(SamplewiseError):
    status = 404


class ConflictError(SamplewiseError):
    status = 409


class LimitExceededError(SamplewiseError):
    status = 413


class UnsupportedFormatError(SamplewiseError):
    status = 415


class InvalidInputError(SamplewiseError):
    status = 422


class OverloadedError(SamplewiseError):
    status = 429


class UnavailableError(SamplewiseError):
    status = 503


class JobFailedError(SamplewiseError):
    """`code`, `detail` and `problems` are those of the job's error."""

    job: Job


class JobTimeoutError(SamplewiseError, TimeoutError):
    """The job keeps running."""


ERRORS_BY_STATUS = {
    error.status: error
    for error in SamplewiseError.__subclasses__()
    if error.status != SamplewiseError.status
}
