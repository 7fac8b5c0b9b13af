"""The slots of the last plan. Until one is stored, promises alone give the order."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "devpod_last_plan",
        sa.Column("id", sa.Integer, autoincrement=False, nullable=False),
        sa.Column("slots", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="devpod_last_plan_pk"),
    )
