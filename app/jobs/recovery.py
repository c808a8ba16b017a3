"""Recovery that DBOS lacks: it only recovers the workflows of a process that restarts under the same id."""

import logging
import time
from collections.abc import Mapping

import sqlalchemy as sa
from dbos import DBOS

from app.core.errors import SamplewiseError
from app.jobs.context import Interrupted, JobContext, JobFinished
from app.jobs.queue import ACTIVE_STATUSES, WORKFLOW_VERSION, JobQueue
from app.jobs.repository import fail_job, update_job
from app.storage.database import split_batches
from app.storage.dependents import UNFINISHED
from app.storage.tables import jobs

HEARTBEAT_TIMEOUT_SECONDS = 6
# Far more than restarts need. It ends a job that crashes its whole machine each time.
MAX_EXECUTIONS = 25
WORKERS_LOST = SamplewiseError(
    f"The job lost its worker {MAX_EXECUTIONS} times. Check the workers' logs and memory.",
    code="workers_lost",
)
_log = logging.getLogger("samplewise.jobs")


class HeartbeatMonitor:
    """A workflow's heartbeat is its `updated_at`. It is only tested for change, so clocks may differ."""

    def __init__(self, queue: JobQueue, executor_id: str) -> None:
        self._queue, self._executor_id = queue, executor_id
        self._first_seen: dict[tuple[str, int | None], float] = {}

    def exchange_heartbeats(self, executions: Mapping[JobContext, str]) -> None:
        """Renew or interrupt each of this worker's `executions`, and recover the workflows of stale ones."""
        # An outage that raises here also silenced the other workers, so their timeouts restart.
        previous, self._first_seen = self._first_seen, {}
        pending = self._queue.list_workflows(status="PENDING", app_version=WORKFLOW_VERSION)
        owned = {w.workflow_id for w in pending if w.executor_id == self._executor_id}
        for context, workflow_id in executions.items():
            if workflow_id in owned:
                self._queue.connect().update_workflow_attributes(workflow_id, None)
                self._write_progress(context)
            else:
                context.interruption = Interrupted
        now, first_seen = time.monotonic(), {}
        for workflow in pending:
            heartbeat = (workflow.workflow_id, workflow.updated_at)
            first_seen[heartbeat] = previous.get(heartbeat, now)
            is_stale = now - first_seen[heartbeat] >= HEARTBEAT_TIMEOUT_SECONDS
            if is_stale and workflow.workflow_id not in owned.intersection(executions.values()):
                _log.warning("task.taken_over", extra={"fields": {"workflow": workflow.workflow_id}})
                DBOS.recover_workflows([str(workflow.executor_id)])
        self._first_seen = first_seen

    def _write_progress(self, context: JobContext) -> None:
        waiting = {"stage": f"waiting: {context.outage_code}"} if context.outage_code else {}
        if context.progress or waiting:
            with self._queue.database.begin_serialized_transaction() as connection:
                if not update_job(connection, context.job.public_id, **context.progress | waiting):
                    context.interruption = JobFinished


def reconcile_jobs(queue: JobQueue) -> None:
    """Delete ended workflows, and restart unfinished jobs that have none, as after a restore or upgrade."""
    with queue.database.begin_snapshot() as connection:
        unfinished = set(connection.scalars(sa.select(jobs.c.public_id).where(UNFINISHED)))
    workflows = [(w.workflow_id.partition("/")[0], w) for w in queue.list_workflows()]
    active = {
        job for job, w in workflows if w.status in ACTIVE_STATUSES and w.app_version == WORKFLOW_VERSION
    }
    for job_id in {job for job, w in workflows if w.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED"}:
        with queue.database.begin_serialized_transaction() as connection:
            fail_job(connection, job_id, WORKERS_LOST)
    for batch in split_batches([w.workflow_id for job, w in workflows if job not in active]):
        queue.connect().delete_workflows(list(batch))
    for batch in split_batches(list(unfinished - active)):
        with queue.database.begin_serialized_transaction() as connection:
            query = jobs.select().where(jobs.c.public_id.in_(batch), UNFINISHED).order_by(jobs.c.id)
            for job in connection.execute(query).mappings().all():
                queue.enqueue_job(connection, job)
