"""The server's tables. A change here needs a file in migrations/versions."""

import time
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import JSON, URL, ForeignKey, Index, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from omni.core.errors import OmniError
from omni.core.model import Json


class Base(DeclarativeBase):
    type_annotation_map = {Json: JSON}


def _of_session(**options: Any) -> Mapped[str]:
    return mapped_column(ForeignKey("sessions.id", ondelete="CASCADE"), **options)


class UserRow(Base):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(primary_key=True)
    password: Mapped[str] = mapped_column(default="")
    admin: Mapped[bool] = mapped_column(default=False)
    disabled: Mapped[bool] = mapped_column(default=False)


class TokenRow(Base):
    __tablename__ = "tokens"
    id: Mapped[str] = mapped_column(primary_key=True)
    """The secret's hash."""
    user: Mapped[str] = mapped_column(index=True)
    kind: Mapped[str]
    label: Mapped[str]
    expires: Mapped[float]


class SessionRow(Base):
    __tablename__ = "sessions"
    id: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str] = mapped_column(index=True)
    created: Mapped[float] = mapped_column(default=time.time)
    about: Mapped[Json]
    """The fields of `SessionInfo` that a submission settles."""
    job: Mapped[Json] = mapped_column(deferred=True)
    title: Mapped[str] = mapped_column(default="")
    state: Mapped[str] = mapped_column(default="stopped", index=True)
    detail: Mapped[str] = mapped_column(default="")
    queued: Mapped[float] = mapped_column(default=0)
    outcome: Mapped[Json] = mapped_column(default=dict)
    questions: Mapped[Json] = mapped_column(default=dict)
    heads: Mapped[Json] = mapped_column(default=dict)
    """For each transcript, its length and its last line's hash."""
    last: Mapped[int] = mapped_column(default=0)
    instructed: Mapped[int] = mapped_column(default=0)
    began: Mapped[int] = mapped_column(default=0)
    done: Mapped[int] = mapped_column(default=0)
    began_at: Mapped[int] = mapped_column(default=0)
    saved_at: Mapped[int] = mapped_column(default=0)
    launches: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    reports: Mapped[int] = mapped_column(default=0)
    launch_key: Mapped[str | None] = mapped_column(index=True)
    runner_key: Mapped[str | None] = mapped_column(index=True)
    link_key: Mapped[str | None]

    @property
    def launch(self) -> str:
        return f"omni-{self.id.lower()}-{self.launches}"

    @property
    def length(self) -> int:
        return int(self.heads.get(self.id, [0])[0])


class EntryRow(Base):
    __tablename__ = "entries"
    session: Mapped[str] = _of_session(primary_key=True)
    n: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    data: Mapped[str]
    instruction: Mapped[str | None]
    """Kept from the stream, since no rule or scrubber has seen it yet."""


class GrantRow(Base):
    __tablename__ = "grants"
    session: Mapped[str] = _of_session(primary_key=True)
    user: Mapped[str] = mapped_column(primary_key=True, index=True)
    access: Mapped[int]


class CommentRow(Base):
    __tablename__ = "comments"
    id: Mapped[int] = mapped_column(primary_key=True)
    session: Mapped[str] = _of_session(index=True)
    path: Mapped[str]
    line: Mapped[int]
    text: Mapped[str]
    by: Mapped[str]
    sent: Mapped[bool] = mapped_column(default=False)


class SpendRow(Base):
    """It outlives its session, so that deleting one refunds no budget."""

    __tablename__ = "ledger"
    __table_args__ = (Index("ix_ledger_user_at", "user", "at"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[str]
    at: Mapped[float] = mapped_column(default=time.time)
    session: Mapped[str]
    cost_usd: Mapped[float]


def connect(path: Path) -> Session:
    """Brings the schema up to date. A commit returns once it is on disk."""
    engine = create_engine(URL.create("sqlite", database=str(path)))

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON")

    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")  # The driver begins none for DDL, and half a migration cannot be rerun.
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "omni.server:migrations")
            command.upgrade(config, "head")
    except (CommandError, DatabaseError) as error:
        raise OmniError(str(getattr(error, "orig", "a newer omni wrote this database")), file=str(path)) from None
    return Session(engine, expire_on_commit=False)
