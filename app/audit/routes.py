"""The audit log."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.api.dependencies import inject_service
from app.audit.repository import AuditQuery, AuditRepository, StoredAuditEntry
from app.storage.pagination import ResultPage

router = APIRouter(tags=["audit"])
AuditDep = Annotated[AuditRepository, inject_service(AuditRepository)]


@router.get("/v1/audit")
def list_audit_entries(
    filters: Annotated[AuditQuery, Query()], audit: AuditDep
) -> ResultPage[StoredAuditEntry]:
    """List predictions and registry changes, newest first. `sha256` finds every use of one file."""
    return audit.list_entries(filters)
