"""A dev pod's whole last request, and the last choice with which it did start."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("devpod_pods", sa.Column("request", sa.JSON))
    op.add_column("devpod_pods", sa.Column("started_with", sa.JSON))
    op.execute(
        "UPDATE devpod_pods SET started_with = options "
        "WHERE reason IS NULL OR reason NOT IN ('image_not_found', 'cannot_start')"
    )
