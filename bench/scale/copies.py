"""Copies of one user's real dev pod, job, disks and key, in Kubernetes and in both databases."""

import json
import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

from jupyterhub import orm
from sqlalchemy import Table, create_engine, insert, select
from sqlalchemy.orm import Session

from bench.scale.population import Population, address, node_of_job, node_of_pod, token_of, user_name
from devpod_spawner.core import names
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.objects import Obj, labels_of
from devpod_spawner.hub.running_hub import hub_user_key
from devpod_spawner.store.models import Base

T = TypeVar("T")

_WAITING_GPUS = (1, 1, 2, 2, 4, 8)


class Copies:
    """Fills a cluster with copies. The first user, dev pod and job are the originals."""

    def __init__(self, population: Population, originals: Sequence[Obj], hub_data: Path) -> None:
        self._population, self._hub_data, self._chance = population, hub_data, random.Random(0)
        self._of_the_job = [obj for obj in originals if names.JOB in labels_of(obj)]
        self._of_the_user = [obj for obj in originals if names.JOB not in labels_of(obj)]
        self._owner, self._job = (labels_of(self._of_the_job[0])[key] for key in (names.OWNER, names.JOB))
        self._uid = next(obj["metadata"]["uid"] for obj in self._of_the_user if obj["kind"] == "Pod")

    def objects(self) -> Iterator[Obj]:
        for number in range(1, self._population.users):
            for original in self._of_the_user:
                yield self._object(original, self._for_user(number), number)
        for number in range(1, self._population.jobs):
            for original in self._of_the_job:
                yield self._object(original, self._for_job(number), self._population.users + number)

    def _object(self, original: Obj, words: Mapping[str, str], number: int) -> Obj:
        obj = _with(words, original)
        metadata = obj["metadata"]
        del metadata["resourceVersion"]
        if metadata["uid"] == original["metadata"]["uid"]:
            metadata["uid"] = str(uuid.uuid4())
        if obj["kind"] == "PersistentVolumeClaim":
            obj["status"] = {"phase": "Bound", "capacity": obj["spec"]["resources"]["requests"]}
        elif obj["kind"] == "Pod":
            end = datetime.now(UTC) + timedelta(hours=self._chance.uniform(1, 24))
            metadata["annotations"][names.EXPIRES_AT] = timestamp(end)
            obj["status"] |= {"podIP": address(number), "podIPs": [{"ip": address(number)}]}
        return obj

    def _owner_of(self, number: int) -> str:
        return f"u{number:012}" if number else self._owner

    def _for_user(self, number: int) -> dict[str, str]:
        return {
            user_name(0): user_name(number),
            self._owner: self._owner_of(number),
            names.digest(self._owner, ""): names.digest(self._owner_of(number), ""),
            node_of_pod(0): node_of_pod(number),
            self._uid: str(uuid.UUID(int=number)),
        }

    def _for_job(self, number: int) -> dict[str, str]:
        user = self._for_user(number % self._population.users)
        return user | {self._job: f"j{number:08}", node_of_job(0): node_of_job(number)}

    def add_rows(self) -> None:
        hub_users = self._add_hub_users()
        engine = create_engine(f"sqlite:///{next(self._hub_data.glob('devpod*.sqlite'))}")
        with engine.begin() as database:

            def original(name: str) -> tuple[Table, list[Obj]]:
                table = Base.metadata.tables[f"devpod_{name}"]
                return table, [dict(row) for row in database.execute(select(table)).mappings()]

            for table, rows in map(original, ("owners", "keys", "disks", "pods")):
                copies = [
                    _row_with(self._for_user(number), row) | ({"hub_user": key} if "hub_user" in row else {})
                    for number, key in enumerate(hub_users, start=1)
                    for row in rows
                    if self._owner in row.values()
                ]
                database.execute(insert(table), copies)
            table, (job,) = original("jobs")
            numbers = range(1, self._population.jobs + self._population.waiting)
            database.execute(insert(table), [self._job_row(job, number) for number in numbers])
        engine.dispose()

    def _job_row(self, original: Obj, number: int) -> Obj:
        row = _row_with(self._for_job(number), original)
        if number < self._population.jobs:
            return row
        gpus, main = self._chance.choice(_WAITING_GPUS), row["template"]["pod"]["spec"]["containers"][0]
        for amounts in main["resources"].values():
            amounts |= {"nvidia.com/gpu": str(gpus), "cpu": str(10 * gpus), "memory": f"{100 * gpus}Gi"}
        row["template"]["pod"]["metadata"]["labels"][names.GPUS] = str(gpus)
        row["template"]["gpus"] = gpus
        row["facts"] |= {"gpus": gpus, "time_limit": f"PT{self._chance.randint(1, 24)}H"}
        queued_at = datetime.now(UTC) - timedelta(hours=self._chance.uniform(0, 3))
        return row | {"state": "queued", "status": {}, "submitted_at": queued_at}

    def _add_hub_users(self) -> list[str]:
        with _hub_database(self._hub_data) as database:
            first = database.scalars(select(orm.User).filter_by(name=user_name(0))).one()
            users = [self._hub_user(database, first, number) for number in range(1, self._population.users)]
        return list(map(hub_user_key, users))

    def _hub_user(self, database: Session, first: Any, number: int) -> Any:
        words, original = self._for_user(number), first.orm_spawners[""]
        user = orm.User(name=user_name(number), roles=list(first.roles))
        spawner = orm.Spawner(
            user=user,
            name="",
            state=_with(words, original.state),
            user_options=original.user_options,
            started=original.started,
            server=orm.Server(
                ip=address(number), port=original.server.port, base_url=_with(words, original.server.base_url)
            ),
        )
        database.add_all([user, spawner, _token(user)])
        return user


def add_first_tokens(hub_data: Path) -> None:
    with _hub_database(hub_data) as database:
        database.add_all(map(_token, database.scalars(select(orm.User)).all()))


def _token(user: Any) -> Any:
    token = orm.APIToken(user=user, client_id="jupyterhub", scopes=["inherit"])
    token.generated, token.token = True, token_of(user.name)
    return token


@contextmanager
def _hub_database(hub_data: Path) -> Iterator[Session]:
    engine = create_engine(f"sqlite:///{hub_data / 'jupyterhub.sqlite'}")
    with Session(engine, autoflush=False, expire_on_commit=False) as database, database.begin():
        yield database
    engine.dispose()


def _with(words: Mapping[str, str], value: T) -> T:
    text = json.dumps(value)
    for old, new in words.items():
        text = text.replace(old, new)
    copy: T = json.loads(text)
    return copy


def _row_with(words: Mapping[str, str], row: Obj) -> Obj:
    return row | _with(words, {key: value for key, value in row.items() if not isinstance(value, datetime)})
