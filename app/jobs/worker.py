"""A job worker: runs DBOS, sends heartbeats and webhooks, and collects garbage."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from app.core.errors import Unavailable
from app.core.extractor import Extractors
from app.core.process_pool import IDLE_TIMEOUT_SECONDS
from app.core.settings import Settings
from app.jobs.context import Interrupted, JobHandlers
from app.jobs.queue import APPLICATION_NAME, WORKFLOW_VERSION, JobQueue
from app.storage.database import translate_database_errors
from app.storage.store import Store
from app.webhooks.delivery import WebhookSender, delete_old_deliveries

_HEARTBEAT_INTERVAL_SECONDS = 0.5
_QUEUE_POLL_INTERVAL_SECONDS = 0.5
_DELIVERY_INTERVAL_SECONDS = 0.5
_MAINTENANCE_INTERVAL_SECONDS = 10
# At shutdown a workflow has this long to finish before it returns to its queue.
_GRACE_SECONDS = 5
_log = logging.getLogger("samplewise.jobs")


@contextmanager
def _repeat_in_thread(action: Callable[[threading.Event], None], interval_seconds: float) -> Iterator[None]:
    """Call `action` repeatedly during the block. Its argument is an event that the block's end sets."""
    stopping = threading.Event()

    def repeat_action() -> None:
        while not stopping.is_set():
            try:
                with translate_database_errors():
                    action(stopping)
            except Unavailable as error:
                _log.warning("worker.waiting", extra={"fields": {"cause": error.detail}})
            except Exception:
                _log.exception("worker.restarting")
            stopping.wait(interval_seconds)

    thread = threading.Thread(target=repeat_action, name="worker")
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def _execute_workflows(settings: Settings, store: Store, queue: JobQueue, stopping: threading.Event) -> None:
    from dbos import DBOS, DBOSPortableJSONSerializer

    from app.jobs.recovery import HeartbeatMonitor, reconcile_jobs
    from app.jobs.workflows import WorkflowRunner

    def run_maintenance(_: object) -> None:
        for pool in runner.pools.values():
            pool.stop_idle_processes(IDLE_TIMEOUT_SECONDS)
        reconcile_jobs(queue)
        delete_old_deliveries(store.database)
        for handler in queue.handlers.values():
            handler.run_maintenance(store)
        store.references.collect_garbage()
        store.blobs.remove_abandoned_blobs()

    def poll_queues(_: object) -> None:
        """Poll all queues with one query. DBOS's own polling needs a transaction per queue."""
        if queue.list_workflows(status="ENQUEUED", limit=1):
            queue.wake_local_worker()

    def interrupt_executions() -> None:
        for context in runner.executions.copy():
            context.interruption = Interrupted

    client, executor_id = queue.connect(), uuid.uuid4().hex
    runner, monitor = WorkflowRunner(settings, store, queue), HeartbeatMonitor(queue, executor_id)
    DBOS(
        config={
            "name": APPLICATION_NAME,
            "application_version": WORKFLOW_VERSION,
            "executor_id": executor_id,
            "system_database_url": store.database.engine.url.render_as_string(hide_password=False),
            "db_engine_kwargs": {"connect_args": dict(store.database.connect_arguments)},
            "dbos_system_schema": queue.get_schema_name(),
            # No workflow waits for a message, and LISTEN does not work behind PgBouncer.
            "use_listen_notify": False,
            "sys_db_pool_size": 8,
            "serializer": DBOSPortableJSONSerializer(),
            "run_migrations": False,
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    with _repeat_in_thread(
        lambda _: monitor.exchange_heartbeats(runner.executions.copy()), _HEARTBEAT_INTERVAL_SECONDS
    ):
        try:
            DBOS.launch()
            runner.register_queues()
            _log.info("worker.started", extra={"fields": {"pid": os.getpid()}})
            with (
                _repeat_in_thread(poll_queues, _QUEUE_POLL_INTERVAL_SECONDS),
                _repeat_in_thread(run_maintenance, _MAINTENANCE_INTERVAL_SECONDS),
            ):
                stopping.wait()
        finally:
            grace_timer = threading.Timer(_GRACE_SECONDS, interrupt_executions)
            grace_timer.start()
            timeout_seconds = 2 * _GRACE_SECONDS if runner.executions else 0
            DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=timeout_seconds)
            grace_timer.cancel()
            interrupt_executions()
            for pool in runner.pools.values():
                pool.stop_idle_processes()
    with suppress(Unavailable), translate_database_errors():
        pending = queue.list_workflows(status="PENDING", executor_id=executor_id)
        client.resume_workflows([workflow.workflow_id for workflow in pending])


@contextmanager
def run_worker(settings: Settings, handlers: JobHandlers, extractors: Extractors) -> Iterator[None]:
    """Run one worker during the block. It starts in a thread, so that a service can respond meanwhile."""
    with (
        closing(Store(settings)) as store,
        closing(JobQueue(store.database, handlers, extractors)) as queue,
        _repeat_in_thread(lambda stopping: _execute_workflows(settings, store, queue, stopping), 2),
        _repeat_in_thread(WebhookSender(store.database).start_due_deliveries, _DELIVERY_INTERVAL_SECONDS),
    ):
        yield
