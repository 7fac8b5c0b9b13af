"""Calls that the API server turns away, with its real answers."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client import ApiClient, Configuration

from devpod_spawner.cluster import api as module
from devpod_spawner.cluster.api import CLAIMS, PODS, Conflict, KubernetesApi, Unavailable

POD = {"metadata": {"name": "a"}}
MADE = (201, POD, {})


def conflict_on(what):
    said = "the object has been modified; please apply your changes to the latest version and try again"
    return 409, {"reason": "Conflict", "message": f"Operation cannot be fulfilled on {what}: {said}"}, {}


def throttled(seconds, status=429):
    return status, {"message": "Too many requests, please try again later."}, {"Retry-After": str(seconds)}


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(module, "asyncio", SimpleNamespace(sleep=sleep))
    return taken


@asynccontextmanager
async def answering(*answers):
    """Gives the API and the methods of its calls. The last answer repeats."""
    calls, app = [], web.Application()

    async def answer(request):
        calls.append(request.method)
        status, body, headers = answers[min(len(calls), len(answers)) - 1]
        return web.json_response(body, status=status, headers=headers)

    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server, ApiClient(Configuration(host=str(server.make_url("")))) as client:
        yield KubernetesApi(client, "hub"), calls


@pytest.mark.parametrize(
    "quota", ['resourcequotas "gke-resource-quotas"', 'clusterresourcequotas.quota.openshift.io "lab"']
)
async def test_a_write_that_lost_the_race_for_a_quota_is_repeated(pauses, quota):
    async with answering(*[conflict_on(quota)] * 4, MADE) as (api, calls):
        assert await api.ensure(PODS, POD) == POD
    assert calls == ["POST"] * 5
    async with answering(conflict_on(quota), MADE) as (api, calls):
        assert await api.patch(CLAIMS, "a", {}) == POD
    async with answering(conflict_on(quota)) as (api, calls):
        with pytest.raises(Unavailable, match="it is busy"):
            await api.ensure(PODS, POD)


async def test_an_object_that_goes_just_after_it_was_in_the_way_is_made_anew():
    exists = 409, {"reason": "AlreadyExists", "message": 'pods "a" already exists'}, {}
    async with answering(exists, (404, {"message": 'pods "a" not found'}, {}), MADE) as (api, calls):
        assert await api.ensure(PODS, POD) == POD
    assert calls == ["POST", "GET", "POST"]


async def test_a_conflict_about_the_object_itself_is_not_repeated(pauses):
    exists = 409, {"reason": "AlreadyExists", "message": 'pods "a" already exists'}, {}
    async with answering(exists, MADE) as (api, calls):
        assert await api.ensure(PODS, POD) == POD
    assert calls == ["POST", "GET"]
    async with answering(conflict_on('pods "a"')) as (api, calls):
        with pytest.raises(Conflict):
            await api.patch(PODS, "a", {})
    assert pauses == []


async def test_a_call_waits_for_as_long_as_the_server_asks(pauses):
    async with answering(throttled(1), throttled(8), throttled(2), MADE) as (api, _):
        assert await api.create(PODS, POD) == POD
    assert [int(each) for each in pauses] == [1, 8, 2]


async def test_a_wait_that_is_too_long_for_one_call_is_the_callers(pauses):
    async with answering(throttled(120)) as (api, calls):
        with pytest.raises(Unavailable) as refusal:
            await api.create(PODS, POD)
    assert (calls, refusal.value.retry_after) == (["POST"], 120)


async def test_after_a_timeout_only_a_read_is_repeated(pauses):
    async with answering(throttled(1, 504), MADE) as (api, _):
        assert await api.read(PODS, "a") == POD
    async with answering(throttled(1, 504), MADE) as (api, _):
        with pytest.raises(Unavailable):
            await api.create(PODS, POD)
