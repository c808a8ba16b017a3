"""Keyset pagination, newest first. The cost of a page does not depend on its position."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field


class PaginationQuery(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    cursor: int | None = Field(None, ge=0, le=2**53, description="The previous page's `next`.")


class ResultPage[Item](BaseModel):
    items: list[Item]
    next: int | None = Field(description="Pass it as `cursor` for the next page; null on the last.")


def build_equality_filters(table: sa.Table, **values: object) -> list[sa.ColumnElement[bool]]:
    """Return an equality condition for each of `values` that is not None."""
    return [table.c[column] == value for column, value in values.items() if value is not None]


def read_page(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    order: sa.Column[int],
    paging: PaginationQuery,
) -> tuple[Sequence[sa.RowMapping], int | None]:
    if paging.cursor is not None:
        query = query.where(order < paging.cursor)
    rows = connection.execute(query.order_by(order.desc()).limit(paging.limit + 1)).mappings().all()
    page_rows = rows[: paging.limit]
    return page_rows, page_rows[-1][order.name] if len(rows) > len(page_rows) else None
