"""The notices that have yet to leave the hub, and the starts that have yet to be told of."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    texts = ("owner", "target", "occasion", "title", "body", "page")
    op.create_table(
        "devpod_outbox",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in texts),
        sa.Column("is_asked_for", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="devpod_outbox_pk"),
        sqlite_autoincrement=True,
    )
    op.create_index("devpod_outbox_oldest_ix", "devpod_outbox", ["owner", "target", "id"])
    op.create_table(
        "devpod_untold_starts",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("owner", "pod")),
        sa.PrimaryKeyConstraint("owner", "pod", name="devpod_untold_starts_pk"),
    )
