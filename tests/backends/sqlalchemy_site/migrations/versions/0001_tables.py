"""The tables as Alembic generated them, and then what the models cannot say."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None

KILOS = postgresql.DOMAIN("kilos", sa.Numeric(6, 2), check="VALUE > 0", schema="depot")
BY_HAND = """
CREATE TABLE depot.early_scans PARTITION OF depot.scans FOR VALUES FROM (1) TO (27);
CREATE TABLE depot.late_scans PARTITION OF depot.scans FOR VALUES FROM (27) TO (53);

CREATE FUNCTION depot.touch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.updated_at := clock_timestamp();
    RETURN NEW;
END $$;
CREATE TRIGGER touch BEFORE UPDATE ON depot.parcels FOR EACH ROW EXECUTE FUNCTION depot.touch();

ALTER TABLE depot.notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON depot.notes USING (author = current_setting('app.user'));
CREATE POLICY shared ON depot.notes FOR SELECT USING (shared);
"""


def upgrade():
    op.execute("CREATE SCHEMA depot")
    op.create_table(
        "bays",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("site", sa.Integer(), nullable=False),
        sa.Column("order", sa.Integer(), server_default="0", nullable=False),
        sa.Column('Full, in % of "all"', sa.Integer(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="depot",
    )
    op.create_table(
        "notes",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column(
            "author",
            sa.String(),
            server_default=sa.text("current_setting('app.user')"),
            nullable=False,
        ),
        sa.Column("shared", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="depot",
    )
    op.create_table(
        "scans",
        sa.Column("week", sa.Integer(), nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("site", sa.Integer(), nullable=False),
        sa.Column("code", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("week", "id"),
        schema="depot",
        postgresql_partition_by="RANGE (week)",
    )
    op.create_table(
        "parcels",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=True), nullable=False),
        sa.Column("site", sa.Integer(), nullable=False),
        sa.Column("bay", sa.Integer(), nullable=False),
        sa.Column("weight", KILOS, nullable=False),
        sa.Column(
            "state",
            postgresql.ENUM("waiting", "loaded", name="state", schema="depot"),
            server_default="waiting",
            nullable=False,
        ),
        sa.Column(
            "history",
            postgresql.ARRAY(postgresql.ENUM("waiting", "loaded", name="state", schema="depot")),
            server_default="{}",
            nullable=False,
        ),
        sa.Column(
            "updated_at",
            sa.DateTime(timezone=True),
            server_default=sa.text("now()"),
            nullable=False,
        ),
        sa.ForeignKeyConstraint(["bay"], ["depot.bays.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        schema="depot",
    )
    op.execute(BY_HAND)
