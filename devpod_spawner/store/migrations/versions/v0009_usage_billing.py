"""The account, the price and the blocked GPUs of each row of the ledger.

Only the hub knows groups and prices, so it fills those in for the older rows when it first reads the ledger.
"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("devpod_stints", sa.Column("blocked_gpus", sa.Integer, nullable=False, server_default="0"))
    op.add_column("devpod_stints", sa.Column("account", sa.Text))
    op.add_column("devpod_stints", sa.Column("price", sa.Double))
    op.add_column("devpod_stints", sa.Column("currency", sa.Text))
