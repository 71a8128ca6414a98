"""A parcel depot's tables, in the schema `depot`. Its migration adds what models cannot say."""

import enum
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class State(enum.Enum):
    waiting = "waiting"
    loaded = "loaded"


STATE = postgresql.ENUM(State, name="state", schema="depot")
KILOS = postgresql.DOMAIN("kilos", sa.Numeric(6, 2), check="VALUE > 0", schema="depot")


class Base(DeclarativeBase):
    metadata = sa.MetaData(schema="depot")


class Bay(Base):
    __tablename__ = "bays"

    id: Mapped[int] = mapped_column(primary_key=True)  # serial
    site: Mapped[int]
    order: Mapped[int] = mapped_column(server_default="0")
    full: Mapped[int] = mapped_column('Full, in % of "all"', server_default="0")


class Parcel(Base):
    __tablename__ = "parcels"

    id: Mapped[int] = mapped_column(sa.BigInteger, sa.Identity(always=True), primary_key=True)
    site: Mapped[int]
    bay: Mapped[int] = mapped_column(sa.ForeignKey(Bay.id, ondelete="CASCADE"))
    weight: Mapped[Decimal] = mapped_column(KILOS)
    state: Mapped[State] = mapped_column(STATE, server_default="waiting")
    history: Mapped[list[State]] = mapped_column(postgresql.ARRAY(STATE), server_default="{}")
    updated_at: Mapped[datetime] = mapped_column(
        sa.DateTime(timezone=True), server_default=sa.func.now()
    )


class Scan(Base):
    __tablename__ = "scans"
    __table_args__ = ({"postgresql_partition_by": "RANGE (week)"},)

    week: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[UUID] = mapped_column(primary_key=True)
    site: Mapped[int]
    code: Mapped[str]


class Note(Base):
    __tablename__ = "notes"

    id: Mapped[UUID] = mapped_column(primary_key=True)
    author: Mapped[str] = mapped_column(server_default=sa.func.current_setting("app.user"))
    shared: Mapped[bool] = mapped_column(server_default=sa.false())
    text: Mapped[str]


def include_name(name, kind, parents):
    return not (kind == "schema" and name == "localsync")
