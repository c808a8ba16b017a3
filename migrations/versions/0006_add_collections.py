"""Add collections with their documents and pages."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _make_reference_column(name: str, table: str) -> sa.Column[int]:
    return sa.Column(name, ID, sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False)


def upgrade() -> None:
    op.create_table(
        "collections",
        sa.Column("id", ID, primary_key=True),
        sa.Column("name", sa.Text(), nullable=False, unique=True),
        sa.Column("documents", sa.BigInteger(), nullable=False),
        sa.Column("pages", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "documents",
        sa.Column("id", ID, primary_key=True),
        _make_reference_column("collection_id", "collections"),
        sa.Column("public_id", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("suffix", sa.Text(), nullable=False),
        sa.Column("pages", sa.Integer(), nullable=False),
        sa.Column("descriptor_version", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("created_by", sa.Text()),
        sa.UniqueConstraint("collection_id", "public_id"),
        sa.Index("ix_documents_collection_id_id", "collection_id", "id"),
        sa.Index("ix_documents_collection_id_descriptor_version", "collection_id", "descriptor_version"),
    )
    op.create_table(
        "document_pages",
        sa.Column("id", ID, primary_key=True),
        _make_reference_column("collection_id", "collections"),
        _make_reference_column("document_id", "documents"),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("descriptors", sa.LargeBinary(), nullable=False),
        sa.Column("thumbnail", sa.LargeBinary(), nullable=False),
        sa.Index("ix_document_pages_document_id", "document_id"),
        sa.Index("ix_document_pages_collection_id_id", "collection_id", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "deleted_pages",
        sa.Column("id", ID, primary_key=True),
        _make_reference_column("collection_id", "collections"),
        sa.Column("page_id", sa.BigInteger(), nullable=False),
        sa.Index("ix_deleted_pages_collection_id_id", "collection_id", "id"),
        sqlite_autoincrement=True,
    )
