"""Short notes of what a restored database must not undo, kept in a Secret."""

from collections.abc import Mapping

from devpod_spawner.cluster.api import KubernetesApi
from devpod_spawner.cluster.secret_values import read_values, write_values
from devpod_spawner.control.context import now
from devpod_spawner.control.tasks import Tasks

# A Secret holds 1 MiB at most.
MOST_NOTES = 10_000


class LastingNotes:
    """The newest `MOST_NOTES` texts, by key. They are written in the background, so that nothing waits for them."""

    def __init__(self, api: KubernetesApi, secret: str) -> None:
        self._api, self._secret = api, secret
        self._notes: dict[str, str] | None = None
        """What the Secret holds, oldest first. Each note begins with its time."""
        self._unwritten: dict[str, str | None] = {}
        self._tasks = Tasks("Writing the Secret")

    async def read(self) -> dict[str, str]:
        notes = {**await self._stored(), **self._unwritten}
        return {key: note.partition(" ")[2] for key, note in notes.items() if note}

    def put(self, changes: Mapping[str, str | None]) -> None:
        """Queue changes for writing, where None removes a note. Call it on each pass: it retries a failed write."""
        at = int(now().timestamp())
        self._unwritten |= {key: None if text is None else f"{at} {text}" for key, text in changes.items()}
        if self._unwritten:
            self._tasks.start(self._secret, self._write)

    async def _stored(self) -> dict[str, str]:
        if self._notes is None:
            data = await read_values(self._api, self._secret)
            notes = ((key, value.decode()) for key, value in data.items())
            if self._notes is None:
                self._notes = dict(sorted(notes, key=lambda item: item[1]))
        return self._notes

    async def _write(self) -> None:
        while self._unwritten:
            stored, changes = await self._stored(), dict(self._unwritten)
            staying = [(key, note) for key, note in stored.items() if key not in changes]
            notes = dict([*staying, *((key, note) for key, note in changes.items() if note)][-MOST_NOTES:])
            if patch := {key: notes.get(key) for key in (changes.keys() & notes) | (stored.keys() - notes)}:
                await write_values(self._api, self._secret, patch, notes)
            self._notes = notes
            self._unwritten = {
                key: note for key, note in self._unwritten.items() if (key, note) not in changes.items()
            }
