"""Every error that Samplewise reports to a caller.

SamplewiseError
    InvalidInput        422  well-formed, but the values cannot be used
        UnreadableFile  422  truncated, corrupt or encrypted
    UnsupportedFormat   415
    LimitExceeded       413
    BadRequest          400
    Unauthorized        401
    Forbidden           403
    NotFound            404
    Conflict            409
    Overloaded          429
    Unavailable         503
    DamagedModel        500  a stored model fails its checksum or its probes
"""

from collections.abc import Sequence

# A field's name can be the caller's text, of any length.
MAX_FIELD_CHARS = 300


class SamplewiseError(Exception):
    """Base error. `detail` names the input and the remedy; `code` is a stable identifier for clients."""

    status = 500
    code = "internal_error"

    def __init__(self, detail: str, *, code: str | None = None, problems: Sequence[str] = ()) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.problems = list(problems)
        self.field: str | None = None

    def __str__(self) -> str:
        return self.detail


class InvalidInput(SamplewiseError):
    status = 422
    code = "invalid_input"


class UnreadableFile(InvalidInput):
    code = "unreadable_file"


class UnsupportedFormat(SamplewiseError):
    status = 415
    code = "unsupported_format"


class LimitExceeded(SamplewiseError):
    status = 413
    code = "limit_exceeded"


class BadRequest(SamplewiseError):
    status = 400
    code = "bad_request"


class Unauthorized(SamplewiseError):
    status = 401
    code = "unauthorized"


class Forbidden(SamplewiseError):
    status = 403
    code = "forbidden"


class NotFound(SamplewiseError):
    status = 404
    code = "not_found"


class Conflict(SamplewiseError):
    status = 409
    code = "conflict"


class Overloaded(SamplewiseError):
    status = 429
    code = "overloaded"


class Unavailable(SamplewiseError):
    status = 503
    code = "unavailable"


class DamagedModel(SamplewiseError):
    code = "damaged_model"


class error_field_context:
    """Attribute any `SamplewiseError` raised in the block to the input named `field`."""

    def __init__(self, field: str) -> None:
        self._field = field[:MAX_FIELD_CHARS]

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, SamplewiseError):
            error.field = self._field
            error.detail = f"{self._field}: {error.detail}"
