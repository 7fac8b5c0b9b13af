"""An API server whose watches say nothing, and the control layer in front of it."""

import asyncio
import copy
from contextlib import asynccontextmanager, closing, suppress
from itertools import count

from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client import ApiClient, Configuration

from devpod_spawner.cluster.api import KubernetesApi
from devpod_spawner.cluster.cache import Cluster
from devpod_spawner.control.context import Context
from devpod_spawner.control.services import Services
from devpod_spawner.store.database import Database, database_url
from tests.core.values import NOON

NAMESPACE = "hub"


class SilentCluster:
    """The cache sees what is `put` here only at the next `refresh`, and suspects nothing meanwhile."""

    def __init__(self):
        self.objects, self.writes = {}, []
        self.admission = None
        """An async function of a write's request, which may give the answer in the server's place."""
        self.services = self._watching = None
        self._versions = count(1)

    def put(self, kind, obj):
        obj = copy.deepcopy(obj)
        metadata = obj["metadata"]
        usual = {"uid": metadata["name"], "creationTimestamp": NOON.isoformat()}
        usual |= {} if kind in ("nodes", "storageclasses") else {"namespace": NAMESPACE}
        obj["metadata"] = usual | metadata | {"resourceVersion": str(next(self._versions))}
        self.objects[kind, metadata["name"]] = obj
        return obj

    def written(self, method):
        return [name for each, name in self.writes if each == method]

    async def refresh(self):
        cluster = self.services.cluster
        await self.stop_watching()
        watches = [cluster.claims, cluster.jobs, cluster.nodes, cluster._pods, cluster.snapshots.taken]
        before = [watch.version for watch in watches]
        self._watching = asyncio.create_task(cluster.run())

        def has_listed():
            listed = all(watch.version > seen for watch, seen in zip(watches, before, strict=True))
            return listed and not (cluster.trouble or cluster.snapshots.trouble)

        assert await cluster.until(has_listed, 30)

    async def stop_watching(self):
        if self._watching:
            self._watching.cancel()
            with suppress(asyncio.CancelledError):
                await self._watching

    async def answer(self, request):
        if "watch" in request.query:
            await asyncio.Event().wait()
        parts = request.path.replace(f"/namespaces/{NAMESPACE}", "").partition("/v1/")[2].split("/")
        if len(parts) == 1 and request.method == "GET":
            items = [
                o for (kind, _), o in self.objects.items() if kind == parts[0] and _fits(o, request.query)
            ]
            return web.json_response(
                {"items": items, "metadata": {"resourceVersion": str(next(self._versions))}}
            )
        if request.method != "GET" and self.admission and (verdict := await self.admission(request)):
            return web.json_response({"message": verdict[1]}, status=verdict[0])
        if "dryRun" in request.query:
            return web.json_response(await request.json())
        if request.method == "POST":
            return web.json_response(self.put(parts[0], await request.json()))
        if not (found := self.objects.get(tuple(parts))):
            return web.json_response({"message": "not found"}, status=404)
        if request.method != "GET":
            self.writes.append((request.method, parts[1]))
        return web.json_response(self.put(parts[0], found) if request.method == "PATCH" else found)


def _fits(obj, query):
    labels = obj["metadata"].get("labels", {})
    terms = (term.partition("=") for term in query.get("labelSelector", "").split(",") if "=" in term)
    name = query.get("fieldSelector", "").partition("metadata.name=")[2]
    return name in ("", obj["metadata"]["name"]) and all(
        key.endswith("!") or labels.get(key) == value for key, _, value in terms
    )


@asynccontextmanager
async def silent_cluster(folder, settings):
    silent, app = SilentCluster(), web.Application()
    app.router.add_route("*", "/{path:.*}", silent.answer)
    with closing(Database(database_url(f"sqlite:///{folder}/a.sqlite", ""))) as db:
        db.migrate()
        async with (
            TestServer(app) as server,
            ApiClient(Configuration(host=str(server.make_url("")))) as client,
        ):
            silent.services = Services(
                Context(settings, Cluster(KubernetesApi(client, NAMESPACE), settings), db)
            )
            try:
                yield silent
            finally:
                await silent.stop_watching()
