"""Names, references such as `name@3`, and version numbers."""

import re
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from app.core.errors import InvalidInput
from app.storage.tables import version_counters

_NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
_ALIAS = "[A-Za-z][A-Za-z0-9._-]{0,99}"
_VERSION = "[0-9]{1,9}"
NAME_PATTERN = f"^{_NAME}$"
ALIAS_PATTERN = f"^{_ALIAS}$"
VERSIONED_PATTERN = f"^{_NAME}(@{_VERSION})?$"
REFERENCE_PATTERN = f"^{_NAME}(@({_VERSION}|{_ALIAS}))?$"
_NAME_RULE = "1 to 100 ASCII letters, digits, dots, dashes and underscores, beginning with a letter or digit"


def _explain_invalid_name(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError(f"a name has {_NAME_RULE}.") from None


Name = Annotated[str, Field(pattern=NAME_PATTERN), WrapValidator(_explain_invalid_name)]
Version = Annotated[int, Field(ge=1, lt=10**9)]


def validate_name(name: str) -> str:
    if not re.fullmatch(_NAME, name):
        raise InvalidInput(f"{name[:120]!r} cannot be a name. Use {_NAME_RULE}.", code="invalid_name")
    return name


def parse_reference(reference: str) -> tuple[str, int | str | None]:
    """Return the name in `reference`, and the version number or alias after its `@`."""
    if not re.fullmatch(REFERENCE_PATTERN, reference):
        raise InvalidInput(
            f"{reference[:220]!r} is not NAME, NAME@VERSION or NAME@ALIAS. A name has {_NAME_RULE}.",
            code="invalid_name",
        )
    name, _, selector = reference.partition("@")
    return name, int(selector) if selector.isdigit() else selector or None


def allocate_version(connection: sa.Connection, subject: str) -> int:
    counter = version_counters.c
    last: int = connection.scalar(sa.select(counter.last).where(counter.subject == subject)) or 0
    if last:
        connection.execute(version_counters.update().where(counter.subject == subject).values(last=last + 1))
    else:
        connection.execute(version_counters.insert().values(subject=subject, last=1))
    return last + 1
