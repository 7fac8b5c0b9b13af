"""What admins lay down while the hub runs."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "devpod_operator_records",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("kind", "id")),
        sa.Column("record", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("kind", "id", name="devpod_operator_records_pk"),
    )
