"""The node of each row of the ledger, and each job's states and events. Older rows have none."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("devpod_stints", sa.Column("node", sa.Text))
    op.add_column("devpod_jobs", sa.Column("events", sa.JSON))
