"""The interface between the worker and a job type: `JobHandler`, and the `JobContext` that it runs in."""

import builtins
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from app.auth.scopes import KeyScope
from app.core.errors import Unavailable
from app.core.extractor import Extractors
from app.core.process_pool import ProcessPool
from app.core.settings import Settings
from app.jobs.repository import finish_job, update_job
from app.ml.model.options import LearningOptions
from app.registry.versions import find_version
from app.storage.store import Store

TRANSIENT_ERROR_CODES = ("database_unavailable", "store_unavailable", "storage_full")
MAX_CRASH_ATTEMPTS = 3
# Jobs run at low priority, so on a busy machine a file takes much longer than in a request.
_FILE_TIMEOUT_MULTIPLIER = 10
_log = logging.getLogger("samplewise.jobs")


class JobFinished(Exception):
    """The job was cancelled, or another execution finished it."""


class Interrupted(BaseException):
    """The worker is stopping or has lost the workflow. DBOS records no outcome for a `BaseException`."""


@dataclass(frozen=True)
class JobHandler:
    """A job type. List it in `app.main.JOB_HANDLERS`."""

    type: str
    result_schema: builtins.type[BaseModel]
    # Does the work and calls `complete_job`. It runs again from the start if its worker is lost.
    run: Callable[[JobContext], None]
    # The body of `POST /v1/jobs`; None if only `JobQueue.create_job` creates jobs of this type.
    request_schema: builtins.type[BaseModel] | None = None
    # Validates a request and returns the `jobs` columns that pin its inputs. If they include `measuring`,
    # the features of the dataset's files are extracted before `run`.
    resolve_inputs: Callable[[sa.Connection, Any, Extractors], dict[str, Any]] = lambda *_: {}
    # The request's options, against which the dataset's labels are checked before the extraction.
    options_schema: builtins.type[LearningOptions] | None = None
    # Each queue has its own processes, so jobs on different queues do not wait for each other.
    queue: str = "learning"
    # The scope with which a key may read and cancel its own jobs of this type.
    scope: KeyScope = "train"
    # Called by every worker every few seconds.
    run_maintenance: Callable[[Store], None] = lambda _: None


type JobHandlers = Mapping[str, JobHandler]


def resolve_model_input(connection: sa.Connection, request: Any, _: Extractors) -> dict[str, Any]:
    """The `resolve_inputs` of a job whose only versioned input is `request.model`."""
    version = find_version(connection, request.model)
    return {"model": version.name, "model_version": version.version}


@dataclass(eq=False)
class JobContext:
    """One execution of one workflow of `job`, which is a row of the `jobs` table."""

    job: sa.Row[Any]
    settings: Settings
    store: Store
    extractors: Extractors
    pool: ProcessPool
    # Columns of `jobs` that the worker writes with its next heartbeat.
    progress: dict[str, Any] = field(default_factory=dict)
    outage_code: str | None = None
    # What `check_interrupted` raises.
    interruption: type[Interrupted | JobFinished] | None = None

    @property
    def file_timeout_seconds(self) -> float:
        return _FILE_TIMEOUT_MULTIPLIER * self.settings.time_limit_seconds

    def report_progress(self, stage: str, done: int, total: int) -> None:
        self.progress = {"stage": stage, "done": done, "total": total}

    def check_interrupted(self) -> None:
        if self.interruption:
            raise self.interruption

    def run_in_process[Result](
        self, function: Callable[..., Result], *arguments: Any, timeout_seconds: float = math.inf
    ) -> Result:
        """Return `function(report_progress, *arguments)` from a process that an interruption kills."""
        return self.pool.run(
            function,
            arguments,
            report=self.report_progress,
            tick=self.check_interrupted,
            timeout_seconds=timeout_seconds,
        )

    def retry_while_unavailable[Result](self, action: Callable[[], Result]) -> Result:
        try:
            while True:
                self.check_interrupted()
                try:
                    return action()
                except Unavailable as error:
                    if error.code not in TRANSIENT_ERROR_CODES:
                        raise
                    fields = {"job": self.job.public_id, "cause": error.code}
                    _log.warning("job.waiting", extra={"fields": fields})
                    self.outage_code = error.code
                    time.sleep(1)
        finally:
            self.outage_code = None

    @contextmanager
    def begin_fenced_transaction(self, **columns: Any) -> Iterator[sa.Connection]:
        """Begin a transaction that sets the job's `columns`, or raise `JobFinished`."""
        with self.store.database.begin_serialized_transaction() as connection:
            if not update_job(connection, self.job.public_id, **columns):
                raise JobFinished
            yield connection

    def complete_job(self, write_result: Callable[[sa.Connection], BaseModel]) -> None:
        """Commit the writes of `write_result` and the result that it returns, at most once per job."""

        def commit_result() -> None:
            with self.begin_fenced_transaction(stage="done", done=1, total=1) as connection:
                result = write_result(connection).model_dump(mode="json")
                finish_job(connection, self.job.public_id, "succeeded", result=result)

        self.retry_while_unavailable(commit_result)
