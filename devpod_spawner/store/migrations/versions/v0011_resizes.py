"""The changes of size that wait or are under way."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "devpod_resizes",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("owner", "server")),
        sa.Column("record", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("owner", "server", name="devpod_resizes_pk"),
    )
