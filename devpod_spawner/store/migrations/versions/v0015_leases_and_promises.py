"""The lease of each row of the ledger, and the start that a waiting request was promised. Older rows have none."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("devpod_stints", sa.Column("lease_seconds", sa.BigInteger))
    op.add_column("devpod_promises", sa.Column("promised", sa.BigInteger))
