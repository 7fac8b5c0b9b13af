"""What decides whether each owner gets in: blocks, deletions, membership and revoked credentials."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("devpod_owners", sa.Column("access", sa.JSON))
