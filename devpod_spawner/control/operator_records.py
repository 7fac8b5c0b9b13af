"""What admins lay down while the hub runs, such as a quota or a node that is out. It is read from memory."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from devpod_spawner.store import operator_records as stored
from devpod_spawner.store.database import Database

T = TypeVar("T")


class Records(Generic[T]):
    """The records of one kind. A change is stored before it counts."""

    def __init__(
        self, db: Database, kind: str, model: type[T], rows: Mapping[str, Any], on_change: Callable[[], None]
    ) -> None:
        self._db, self._kind, self._json, self._on_change = db, kind, TypeAdapter(model), on_change
        self.all: Mapping[str, T] = {key: self._json.validate_python(row) for key, row in rows.items()}
        """By id. After a change it is another dict, so a plan on another thread may keep this one."""

    async def put(self, key: str, record: T) -> None:
        await self.change({key: record})

    async def remove(self, key: str) -> None:
        await self.change({key: None})

    async def change(self, changes: Mapping[str, T | None]) -> None:
        """Store several records, or with None remove them, all or none."""
        rows = {
            key: self._json.dump_python(new, mode="json") if new else None for key, new in changes.items()
        }
        await self._db.run(stored.change, self._kind, rows)
        self.all = {key: record for key, record in {**self.all, **changes}.items() if record}
        self._on_change()


class OperatorRecords:
    """All the kinds of record."""

    def __init__(self, db: Database, on_change: Callable[[], None]) -> None:
        self._db, self._on_change = db, on_change
        self._kinds: dict[str, Records[Any]] = {}
        # It blocks, once as the hub starts, so that nothing is ever decided without them.
        with Session(db.engine) as session:
            self._rows = [(row.kind, row.id, row.record) for row in stored.everything(session)]

    def of(self, kind: str, model: type[T]) -> Records[T]:
        """The records of one kind, whose `model` is a pydantic model or a dataclass."""
        if kind not in self._kinds:
            rows = {key: record for its_kind, key, record in self._rows if its_kind == kind}
            self._kinds[kind] = Records(self._db, kind, model, rows, self._on_change)
        return self._kinds[kind]
