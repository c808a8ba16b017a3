"""The DBOS workflows. `plan` enqueues `chunk`s and then `run`; a job without files starts at `run`."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, SetEnqueueOptions, SetWorkflowID
from dbos import error as dbos_errors

from app.core.errors import SamplewiseError
from app.core.process_pool import ProcessCrashed, ProcessPool
from app.core.settings import Settings
from app.jobs.context import MAX_CRASH_ATTEMPTS, TRANSIENT_ERROR_CODES, Interrupted, JobContext, JobFinished
from app.jobs.handlers.extract import FileRow, RowError, extract_chunk, finish_extraction, plan_extraction
from app.jobs.queue import ACTIVE_STATUSES, EXTRACTION_QUEUE, PLANNING_QUEUE, JobQueue
from app.jobs.recovery import MAX_EXECUTIONS, WORKERS_LOST
from app.jobs.repository import fail_job, update_job
from app.storage.database import Database, translate_database_errors
from app.storage.dependents import UNFINISHED
from app.storage.store import Store
from app.storage.tables import get_utc_now, jobs

# With two, a long training does not block a short one, and a chunk is ready when the previous one ends.
_WORKFLOWS_PER_QUEUE = 2
# A `plan` workflow mostly waits for its chunks.
_PLANS_PER_WORKER = 16
_NICENESS = 10
_log = logging.getLogger("samplewise.jobs")


def _run_step[Result](context: JobContext, function: Callable[..., Result], *arguments: Any) -> Result:
    """Checkpoint `function(context, *arguments)` as a step that is retried if its process crashes."""
    return DBOS.run_step(
        {
            "name": function.__name__,
            "retries_allowed": True,
            "max_attempts": MAX_CRASH_ATTEMPTS,
            "interval_seconds": 0.1,
            "should_retry": lambda error: isinstance(error, ProcessCrashed),
        },
        lambda: context.retry_while_unavailable(lambda: function(context, *arguments)),
    )


def _start_job(database: Database, job_id: str) -> sa.Row[Any]:
    with database.begin_serialized_transaction() as connection:
        if not (
            job := connection.execute(jobs.select().filter_by(public_id=job_id).where(UNFINISHED)).first()
        ):
            raise JobFinished
        if job.state == "queued":
            update_job(connection, job_id, state="running", stage="starting", started_at=get_utc_now())
        return job


@contextmanager
def _fail_job_on_error(database: Database, job_id: str) -> Iterator[None]:
    try:
        with suppress(JobFinished), translate_database_errors():
            yield
        return
    except SamplewiseError as error:
        if error.code in TRANSIENT_ERROR_CODES:
            # A checkpoint failed. The workflow stays pending and is recovered.
            raise Interrupted from error
        failure = error
    except dbos_errors.DBOSMaxStepRetriesExceeded:
        failure = SamplewiseError(
            f"The job's process crashed or ran out of memory {MAX_CRASH_ATTEMPTS} times. "
            "Give the worker more memory, or use fewer records.",
            code="processing_crashed",
        )
    except dbos_errors.DBOSAwaitedWorkflowMaxRecoveryAttemptsExceeded:
        failure = WORKERS_LOST
    except Exception:
        _log.exception("job.crashed", extra={"fields": {"job": job_id}})
        failure = SamplewiseError(f"The job failed. The worker's log has the cause under {job_id}.")
    with database.begin_serialized_transaction() as connection:
        fail_job(connection, job_id, failure)


class WorkflowRunner:
    """Registers the workflows with DBOS and executes them."""

    def __init__(self, settings: Settings, store: Store, queue: JobQueue) -> None:
        self._settings, self._store, self._queue = settings, store, queue
        sizes = {handler.queue: _WORKFLOWS_PER_QUEUE for handler in queue.handlers.values()}
        sizes |= {PLANNING_QUEUE: _WORKFLOWS_PER_QUEUE, EXTRACTION_QUEUE: settings.processes}
        self.pools = {name: ProcessPool(size, niceness=_NICENESS) for name, size in sizes.items()}
        # The workflow id of each execution in this process.
        self.executions: dict[JobContext, str] = {}
        self._register_workflow("plan", self._run_plan, PLANNING_QUEUE)
        self._extract_chunk = self._register_workflow("chunk", self._run_chunk, EXTRACTION_QUEUE)
        self._run_job = self._register_workflow("run", self._run_handler)

    def register_queues(self) -> None:
        for name in self.pools:
            concurrency = _PLANS_PER_WORKER if name == PLANNING_QUEUE else _WORKFLOWS_PER_QUEUE
            # The worker wakes the queues whenever one has work.
            DBOS.register_queue(name, worker_concurrency=concurrency, polling_interval_sec=30)

    def _run_plan(self, context: JobContext) -> None:
        job_id, handler = context.job.public_id, self._queue.handlers[context.job.type]
        chunks = []
        for index, rows in enumerate(_run_step(context, plan_extraction, handler.options_schema), 1):
            # Every job's first chunk precedes any job's second, so a small job overtakes a large one.
            with SetWorkflowID(f"{job_id}/chunk-{index}"), SetEnqueueOptions(priority=index):
                chunks.append(DBOS.enqueue_workflow(EXTRACTION_QUEUE, self._extract_chunk, job_id, rows))
        _run_step(context, self._wait_for_chunks)
        _run_step(
            context, finish_extraction, [error for chunk in chunks for error in chunk.get_result() or ()]
        )
        with SetWorkflowID(f"{job_id}/run"):
            DBOS.enqueue_workflow(handler.queue, self._run_job, job_id)

    def _wait_for_chunks(self, context: JobContext) -> None:
        """Poll here, because a shutdown cannot interrupt `get_result`."""
        self._queue.wake_local_worker()
        prefix, started_at = f"{context.job.public_id}/chunk", time.monotonic()
        while self._queue.list_workflows(workflow_id_prefix=prefix, status=ACTIVE_STATUSES, limit=1):
            context.check_interrupted()
            time.sleep(min(0.1 + (time.monotonic() - started_at) / 20, 1))

    def _run_chunk(self, context: JobContext, rows: list[FileRow]) -> list[RowError]:
        return _run_step(context, extract_chunk, rows)

    def _run_handler(self, context: JobContext) -> None:
        context.report_progress("loading", 0, 0)
        _run_step(context, self._queue.handlers[context.job.type].run)

    def _register_workflow(
        self, name: str, body: Callable[..., Any], queue: str | None = None
    ) -> Callable[..., Any]:
        """Register `body(context, *arguments)`. It uses the pool of `queue`, by default the handler's."""

        @DBOS.workflow(name=name, max_recovery_attempts=MAX_EXECUTIONS - 1)
        def execute_workflow(job_id: str, *arguments: Any) -> Any:
            with _fail_job_on_error(self._store.database, job_id):
                job = _start_job(self._store.database, job_id)
                pool = self.pools[queue or self._queue.handlers[job.type].queue]
                context = JobContext(job, self._settings, self._store, self._queue.extractors, pool)
                self.executions[context] = str(DBOS.workflow_id)
                try:
                    return body(context, *arguments)
                finally:
                    del self.executions[context]
                    # The delay lets DBOS free this workflow's slot first.
                    threading.Timer(0.02, self._queue.wake_local_worker).start()

        return execute_workflow
