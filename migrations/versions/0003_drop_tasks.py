"""Drop `tasks`, and allow jobs without a dataset. Workers restart unfinished jobs from their `jobs` rows."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.drop_table("tasks")
    with op.batch_alter_table("jobs") as jobs:
        jobs.alter_column("dataset", existing_type=sa.Text(), nullable=True)
        jobs.alter_column("dataset_version", existing_type=sa.Integer(), nullable=True)
