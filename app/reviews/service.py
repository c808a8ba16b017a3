"""Stores the uploads of `/v1/match`, and turns verdicts into the files of a dataset."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy as sa

from app.api.idempotency import derive_public_id
from app.api.multipart import Upload
from app.audit.repository import Caller
from app.core.errors import Conflict
from app.jobs.queue import JobQueue
from app.jobs.schemas import JobDetail
from app.matching.archive import MatchSubmission
from app.matching.service import MatchResponse
from app.reviews.job import MatchJobRequest, fetch_files
from app.reviews.repository import MatchRepository, format_blob_owner, insert_match, publish_finished_match
from app.reviews.schemas import MatchInputs, StoredFile, StoredMatch
from app.storage.blob_references import Lease
from app.storage.blob_store import translate_storage_errors
from app.storage.store import Store
from app.storage.tables import matches


@dataclass(frozen=True)
class VerdictFiles:
    # The members of a dataset upload: `labels.csv` and the files that it names.
    members: list[tuple[str, Path]]
    staging_directory: Path
    skipped_ids: list[str]


def _describe_upload(upload: Upload) -> StoredFile:
    return StoredFile(sha256=upload.sha256, suffix=upload.suffix)


def _build_inputs(submission: MatchSubmission) -> MatchInputs:
    return MatchInputs(
        model=submission.model,
        files={field: list(map(_describe_upload, uploads)) for field, uploads in submission.uploads.items()},
        options=submission.options.model_dump(mode="json"),
        keep=submission.storage.keep,
        reference=submission.storage.reference,
    )


class ReviewService:
    """Implements `MatchArchive`. All methods block."""

    def __init__(self, store: Store, queue: JobQueue, retention_days: float) -> None:
        self.matches = MatchRepository(store)
        self._store, self._queue, self._retention_days = store, queue, retention_days

    def _store_uploads(self, submission: MatchSubmission) -> AbstractContextManager[Lease]:
        paths = {upload.sha256: upload.path for uploads in submission.uploads.values() for upload in uploads}
        return self._store.references.store_blobs(paths)

    def store_match(
        self, caller: Caller, submission: MatchSubmission, idempotency_key: str | None, result: MatchResponse
    ) -> str:
        inputs = _build_inputs(submission)
        match_id = derive_public_id(caller.key, idempotency_key, inputs)
        result = result.model_copy(update={"id": match_id})
        with (
            self._store_uploads(submission) as lease,
            self._store.database.begin_serialized_transaction() as connection,
        ):
            if not connection.scalar(sa.select(matches.c.id).filter_by(public_id=match_id)):
                lease.transfer_to(connection, format_blob_owner(match_id))
                insert_match(connection, caller, inputs, result, self._retention_days)
                publish_finished_match(connection, inputs, result)
        return match_id

    def submit_match(
        self, caller: Caller, submission: MatchSubmission, idempotency_key: str | None
    ) -> JobDetail:
        request = MatchJobRequest(type="match", **dict(_build_inputs(submission)))
        with self._store_uploads(submission) as lease:
            return self._queue.submit_job(caller, request, idempotency_key, lease)

    def fetch_files(self, match: StoredMatch) -> AbstractContextManager[dict[str, list[Path]]]:
        return fetch_files(self._store.blobs, match.files)

    def fetch_file(self, file: StoredFile) -> AbstractContextManager[Path]:
        return self._store.blobs.fetch_blob(file.sha256)

    @contextmanager
    def fetch_verdict_files(self) -> Iterator[VerdictFiles]:
        """Yield one row per decided pair of files. If a pair was stored twice, the later match is used."""
        rows: dict[tuple[str, ...], str] = {}
        skipped_ids = []
        for match_id, decision, files, verdict in self.matches.list_verdicts():
            if len(pair := tuple(file["sha256"] for file in files["mobile"] + files["standard"])) == 2:
                rows[pair] = f"{match_id},{pair[0]},{pair[1]},{verdict['same']:d},{decision}\n"
            else:
                skipped_ids.append(match_id)
        if not rows:
            raise Conflict(
                "No stored match with one `mobile` and one `standard` file has a verdict yet.",
                code="no_verdicts",
            )
        with ExitStack() as stack:
            with translate_storage_errors():
                directory = Path(
                    stack.enter_context(TemporaryDirectory(dir=self._store.blobs.temp_directory))
                )
                labels = directory / "labels.csv"
                labels.write_text("record,mobile,standard,target,decision\n" + "".join(rows.values()))
            hashes = {sha256 for pair in rows for sha256 in pair}
            members = [
                (sha256, stack.enter_context(self._store.blobs.fetch_blob(sha256))) for sha256 in hashes
            ]
            yield VerdictFiles([(labels.name, labels), *members], directory / "staged", skipped_ids)
