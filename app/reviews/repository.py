"""Stored matches with their claims and verdicts. An expired match is invisible even before it is deleted."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from prometheus_client import Counter

from app.audit.repository import Caller, name_file_hashes, record_change
from app.core.errors import Conflict, NotFound
from app.matching.service import MatchResponse
from app.reviews.schemas import (
    Claim,
    ClaimRequest,
    MatchEntry,
    MatchInputs,
    MatchListQuery,
    OperatorVerdict,
    StoredFile,
    StoredMatch,
    VerdictRequest,
)
from app.storage.blob_references import release_references
from app.storage.pagination import ResultPage, build_equality_filters, read_page
from app.storage.store import Store
from app.storage.tables import get_utc_now, matches
from app.webhooks.repository import publish_event

CLAIM_SECONDS = 300
_VERDICTS = Counter(
    "samplewise_match_verdicts", "Operators' verdicts", ["same", "decision", "model", "version"]
)


def format_blob_owner(match_id: str) -> str:
    return f"match:{match_id}"


def _select_matches(**values: object) -> sa.Select[Any]:
    return matches.select().where(
        matches.c.expires_at > get_utc_now(), *build_equality_filters(matches, **values)
    )


def _nest_columns(row: sa.RowMapping) -> dict[str, Any]:
    return {**row, "id": row["public_id"], "model": {"name": row["model"], "version": row["model_version"]}}


def _find_match(connection: sa.Connection, match_id: str) -> StoredMatch:
    if not (row := connection.execute(_select_matches(public_id=match_id)).mappings().first()):
        raise NotFound(
            f"There is no stored match {match_id}; it may have expired. GET /v1/matches lists them.",
            code="match_not_found",
        )
    return StoredMatch.model_validate(_nest_columns(row))


def _delete_match(connection: sa.Connection, match_id: str) -> None:
    connection.execute(matches.delete().filter_by(public_id=match_id))
    release_references(connection, format_blob_owner(match_id))


def format_audit_inputs(files: Mapping[str, Sequence[StoredFile]]) -> dict[str, str]:
    return name_file_hashes({field: [file.sha256 for file in stored] for field, stored in files.items()})


def insert_match(
    connection: sa.Connection,
    caller: Caller,
    inputs: MatchInputs,
    result: MatchResponse,
    retention_days: float,
) -> None:
    """Store `result` under `result.id`. The caller transfers its files to `format_blob_owner(result.id)`."""
    connection.execute(
        matches.insert().values(
            public_id=result.id,
            state="open",
            decision=result.decision,
            model=result.model.name,
            model_version=result.model.version,
            result=result.model_dump(mode="json", exclude={"evidence"}),
            created_by=caller.key,
            expires_at=get_utc_now() + timedelta(days=retention_days),
            **inputs.model_dump(mode="json", include={"reference", "files", "options"}),
        )
    )


def publish_finished_match(
    connection: sa.Connection, inputs: MatchInputs, result: MatchResponse, job_id: str | None = None
) -> None:
    summary = result.model_dump(
        mode="json", include={"id", "decision", "probability", "reason_codes", "model"}
    )
    publish_event(connection, "match.finished", {**summary, "reference": inputs.reference, "job": job_id})


def delete_expired_matches(store: Store) -> None:
    query = sa.select(matches.c.public_id).where(matches.c.expires_at <= get_utc_now()).limit(200)
    while True:
        with store.database.begin_serialized_transaction() as connection:
            if not (match_ids := connection.scalars(query).all()):
                return
            for match_id in match_ids:
                _delete_match(connection, match_id)


class MatchRepository:
    def __init__(self, store: Store) -> None:
        self._database, self._references = store.database, store.references

    def get_match(self, match_id: str) -> StoredMatch:
        with self._database.begin_snapshot() as connection:
            return _find_match(connection, match_id)

    def list_matches(self, query: MatchListQuery) -> ResultPage[MatchEntry]:
        selection = _select_matches(**query.model_dump(exclude={"limit", "cursor"}))
        columns = [column for column in matches.c if column.name not in ("files", "options", "result")]
        with self._database.begin_snapshot() as connection:
            rows, cursor = read_page(connection, selection.with_only_columns(*columns), matches.c.id, query)
        return ResultPage(items=[MatchEntry.model_validate(_nest_columns(row)) for row in rows], next=cursor)

    def list_verdicts(self) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        """Return the id, decision, files and verdict of each decided match."""
        columns = matches.c["public_id", "decision", "files", "verdict"]
        with self._database.begin_snapshot() as connection:
            return connection.execute(
                _select_matches(state="decided").with_only_columns(*columns).order_by(matches.c.id)
            ).all()

    def claim_match(self, request: ClaimRequest) -> Claim:
        """Renew the operator's claim, or else claim the oldest free match, with `review` decisions first."""
        open_matches = _select_matches(state="open").with_only_columns(matches.c.public_id)
        is_own = matches.c.claimed_by.is_not_distinct_from(request.operator)
        query = open_matches.where(
            is_own | (matches.c.claimed_until < self._database.clock),
            matches.c.public_id.not_in(request.skip),
        ).order_by(~is_own, matches.c.decision != "review", matches.c.id)
        with self._database.begin_serialized_transaction() as connection:
            match_id = connection.scalar(query.limit(1))
            update = matches.update().filter_by(state="open")
            connection.execute(update.where(is_own).values(claimed_by=None, claimed_until=0))
            claim = {"claimed_by": request.operator, "claimed_until": self._database.clock + CLAIM_SECONDS}
            connection.execute(update.filter_by(public_id=match_id).values(claim))
            open_count = connection.execute(
                open_matches.with_only_columns(sa.func.count(matches.c.id))
            ).scalar_one()
            return Claim(match=_find_match(connection, match_id) if match_id else None, open_count=open_count)

    def record_verdict(self, caller: Caller, match_id: str, request: VerdictRequest) -> StoredMatch:
        """Store a verdict. Repeating the stored one changes nothing, so that a retry is safe."""
        with self._database.begin_serialized_transaction() as connection:
            match = _find_match(connection, match_id)
            if match.verdict and (match.verdict.same, match.verdict.note) == (request.same, request.note):
                return match
            if match.verdict and not request.replace:
                raise Conflict(
                    f"The match {match_id} already has another verdict. Set `replace` to correct it.",
                    code="already_decided",
                )
            verdict = OperatorVerdict(
                same=request.same, note=request.note, created_at=get_utc_now(), created_by=caller.key
            )
            update = matches.update().filter_by(public_id=match_id)
            connection.execute(update.values(state="decided", verdict=verdict.model_dump(mode="json")))
            summary: dict[str, Any] = {"id": match_id, "same": request.same, "decision": match.decision}
            model, inputs = match.model, format_audit_inputs(match.files)
            record_change(
                connection,
                caller,
                "match.verdict",
                summary,
                model=model.name,
                version=model.version,
                inputs=inputs,
            )
            publish_event(connection, "match.decided", {**summary, "reference": match.reference})
        _VERDICTS.labels(str(request.same).lower(), match.decision, model.name, model.version).inc()
        return match.model_copy(update={"state": "decided", "verdict": verdict})

    def delete_match(self, caller: Caller, match_id: str) -> None:
        with self._database.begin_serialized_transaction() as connection:
            inputs = format_audit_inputs(_find_match(connection, match_id).files)
            _delete_match(connection, match_id)
            record_change(connection, caller, "match.delete", {"id": match_id}, inputs=inputs)
        self._references.collect_garbage()
