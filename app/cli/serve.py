"""`samplewise serve` and `samplewise worker`."""

import logging
import signal
import threading
from contextlib import ExitStack
from typing import Annotated

import typer


def _prepare_process() -> threading.Event:
    """Configure threads and logging. Return an event that SIGINT and SIGTERM set, for graceful shutdown."""
    from app.core.logging import configure_logging
    from app.core.thread_limits import limit_native_threads

    limit_native_threads()
    configure_logging()
    stopping = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stopping.set())
    return stopping


def start_server(
    host: Annotated[str, typer.Option(help="A non-loopback address requires API keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    worker: Annotated[bool, typer.Option(help="Also run background jobs in this process.")] = True,
) -> None:
    """Serve the API and the pages, with one job worker."""
    stopping = _prepare_process()

    import uvicorn

    from app.auth.access import is_loopback
    from app.core.settings import load_settings
    from app.main import open_app, open_worker
    from app.storage.sqlite import has_wal_reset_bug

    settings = load_settings()
    if settings.database_url.startswith("sqlite") and has_wal_reset_bug():
        logging.getLogger("samplewise.storage").warning(
            "database.wal_disabled: writes are slower, because WAL mode is safe only from SQLite 3.51.3"
        )
    with ExitStack() as stack:
        app = stack.enter_context(open_app(settings, exposed=not is_loopback(host)))
        if worker:
            stack.enter_context(open_worker(settings))
        if not stopping.is_set():
            uvicorn.run(
                app,
                host=host,
                port=port,
                # Without this, uvicorn reads WEB_CONCURRENCY, which hosting platforms set.
                workers=1,
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=round(settings.time_limit_seconds),
            )


def start_worker() -> None:
    """Run background jobs, alongside any number of other workers."""
    stopping = _prepare_process()

    from app.core.settings import load_settings
    from app.storage.database import check_store_exists

    settings = load_settings()
    check_store_exists(settings, allow_new_absolute=True)

    from app.main import open_worker

    with open_worker(settings):
        stopping.wait()
