"""`samplewise keys`, which accesses the database directly, so creating the first key requires no key."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from app.auth.scopes import KeyScope

if TYPE_CHECKING:
    from app.auth.keys import KeyRepository

commands = typer.Typer(help="Create and revoke API keys, using the service's settings.", no_args_is_help=True)


@contextmanager
def _open_key_repository(*, allow_new_absolute: bool = False) -> Iterator[KeyRepository]:
    from app.auth.keys import KeyRepository
    from app.core.settings import load_settings
    from app.storage.database import check_store_exists
    from app.storage.store import Store

    settings = load_settings()
    check_store_exists(settings, allow_new_absolute=allow_new_absolute)
    print(f"Store: {settings.store_location}", file=sys.stderr)
    with closing(Store(settings)) as store:
        yield KeyRepository(store.database)


@commands.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="The key's owner, as shown in the audit log.")],
    scope: Annotated[KeyScope, typer.Option(help="Each scope includes those before it.")] = "predict",
) -> None:
    """Create a key and print it. Once a key exists, every request requires authentication."""
    with _open_key_repository(allow_new_absolute=True) as keys:
        print(keys.create_key(name, scope))
    print("Save this key now: only its hash is stored.", file=sys.stderr)


@commands.command("revoke")
def revoke_key(name: str) -> None:
    """Revoke a key. Every process rejects it within one second."""
    with _open_key_repository() as keys:
        keys.revoke_key(name)


@commands.command("list")
def list_keys() -> None:
    """Show each key's name, scope and state."""
    with _open_key_repository() as keys:
        for key in keys.list_keys():
            state = f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else "active"
            print(f"{key.name:24} {key.scope:8} made {key.created_at:%Y-%m-%d}  {state}")
