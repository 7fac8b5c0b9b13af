"""Notices from a job's stored end to a real SMTP server, against a scripted API server."""

import asyncio
import socket
from dataclasses import replace
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import save_states, status_of
from devpod_spawner.control.services import Services
from devpod_spawner.control.users import sender as sender_module
from devpod_spawner.core.api.requests.notify import AddNotifyTarget
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.settings.notify import NotifySettings
from devpod_spawner.core.users.access import AccessRecord
from devpod_spawner.store import outbox
from sandbox.ports import LOOPBACK
from tests.control import test_dependencies, test_own_failures
from tests.control.test_dependencies import end, new, submit
from tests.control.test_own_failures import passes
from tests.core import values
from tests.core.values import ADA
from tests.support.mail import smtp_server
from tests.support.webhook import SECRET, webhook_server

jobs = test_dependencies.jobs
plain_cluster = test_own_failures.cluster


@pytest.fixture
def mailbox():
    with smtp_server() as server:
        yield server


@pytest.fixture
def hook():
    with webhook_server() as server:
        server.prefix = f"http://{LOOPBACK}:{server.server_port}/hooks/"
        yield server


@pytest.fixture
def silent():
    """A server that takes connections and never answers."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        yield listener


def url_of(listener):
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}/"


@pytest.fixture
def notify_settings(mailbox, hook, silent, monkeypatch):
    notify = mailbox.settings | {"servers": {hook.prefix: "mattermost", url_of(silent): "json"}}
    monkeypatch.setattr(test_own_failures, "settings", lambda **rest: values.settings(notify=notify, **rest))


@pytest.fixture
def cluster(notify_settings, plain_cluster):
    async def merge_secrets(request):
        """The scripted server stores no patch by itself."""
        if request.method == "PATCH" and (
            secret := plain_cluster.objects.get(("secrets", request.path.rpartition("/")[2]))
        ):
            data = secret["data"] | (await request.json())["data"]
            secret["data"] = {key: value for key, value in data.items() if value}

    plain_cluster.admission = merge_secrets
    return plain_cluster


async def add(cluster, address="ada+gpu@example.org", **options):
    return await cluster.services.targets.add(ADA.owner, AddNotifyTarget(address=address, **options))


async def send(services):
    """One pass of the sender, to its end."""
    await services.sender.reconcile()
    while tasks := list(services.sender.tasks.running.values()):
        await asyncio.wait(tasks)


async def waiting(services):
    return await services.context.db.run(outbox.counts, ADA.owner)


async def test_a_job_a_sweep_and_a_pipeline_each_send_one(cluster, jobs, mailbox):
    await add(cluster)
    cluster.services.sender.dashboard_url = "https://hub.test/hub/devpod/"
    await submit(jobs, new("a", name="naïve <b>"))
    await submit(jobs, new("s", command="x {{ n }}", sweep={"n": "1,2"}))
    await submit(jobs, new("b", name="train"), new("c", name="test", after=["b"]), pipeline="p")
    for job, state in (("a", "succeeded"), ("s-1", "failed"), ("s-2", "succeeded"), ("b", "failed")):
        await end(cluster, job, state)
        await passes(cluster)
        await send(cluster.services)

    assert mailbox.subjects == ["Job naïve <b> (a) succeeded", "Sweep s failed", "Pipeline p failed"]
    assert {(*mail.recipients, mail.get_content_type()) for mail in mailbox.mails} == {
        ("ada+gpu@example.org", "text/plain")
    }
    job, sweep, pipeline = (mail.get_content() for mail in mailbox.mails)
    assert "https://hub.test/hub/devpod/jobs/a" in job
    assert "1 of 2 trials did not succeed" in sweep
    assert "Steps: train failed, test cancelled" in pipeline


@pytest.mark.parametrize(
    ("usual", "asked", "told"),
    [
        (None, None, ["Job a succeeded", "Job b failed"]),
        (["fail"], None, ["Job b failed"]),
        (None, "never", []),
        ([], "start,fail", ["Job a has started", "Job b has started", "Job b failed"]),
    ],
)
async def test_a_jobs_own_choice_comes_before_the_targets(cluster, jobs, mailbox, usual, asked, told):
    await add(cluster, when=usual)
    for job, state in (("a", "succeeded"), ("b", "failed")):
        await submit(jobs, new(job, notify=asked))
        row = await jobs.row(job)
        started = status_of(row).model_copy(update={"started_at": now()})
        for _ in range(2):  # the second time from a row that is out of date
            await save_states(cluster.services.context, "queued", {row: started})
            await send(cluster.services)
        await end(cluster, job, state)
        await send(cluster.services)
    assert mailbox.subjects == told


async def test_a_pipeline_follows_what_its_steps_ask(cluster, jobs, mailbox):
    await add(cluster, when=[])
    await submit(jobs, new("a", notify="never"), new("b", after=["a"], notify="fail"), pipeline="p")
    await end(cluster, "a", "failed")
    await send(cluster.services)
    assert mailbox.subjects == ["Pipeline p failed"]


async def test_what_was_not_taken_outlasts_a_restart_and_goes_once_to_each(cluster, jobs, mailbox, hook):
    await add(cluster)
    await add(cluster, hook.prefix + SECRET)
    mailbox.is_down = True
    for job in "ab":
        await submit(jobs, new(job))
        await end(cluster, job, "succeeded")
    await send(cluster.services)
    email, chat = await cluster.services.sender.views(ADA.owner)
    assert (email.waiting, chat.waiting, chat.problem) == (2, 0, None)
    assert "Try again later" in email.problem

    mailbox.is_down = False
    await send(restarted := Services(cluster.services.context))
    await send(restarted)
    assert mailbox.subjects == ["Job a succeeded, and 1 more"]
    assert (hook.tries, "Job b succeeded" in hook.lines) == (1, True)
    assert await waiting(restarted) == {}


async def test_an_end_is_not_stored_without_its_notice(cluster, jobs, monkeypatch):
    await submit(jobs, new("a"))
    monkeypatch.setattr(outbox, "add", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await end(cluster, "a", "succeeded")
    assert (await jobs.row("a")).state == "queued"


async def test_a_server_that_hangs_holds_up_no_other(cluster, mailbox, silent, monkeypatch):
    monkeypatch.setattr("apprise.URLBase.socket_read_timeout", 3600)
    services = cluster.services
    for number in range(9):  # more than one server has threads
        await add(cluster, f"{url_of(silent)}{number}")
    await add(cluster)
    await services.notices.send(ADA.owner, "started", "It runs.", pod="default")
    await services.sender.reconcile()
    await asyncio.gather(*services.sender.tasks.running.values())
    await services.sender.tasks.wait([f"{ADA.owner}/email"], 120)

    assert mailbox.subjects == ["Pod default is running"]
    assert len(services.sender.tasks.running) == 9
    silent.close()
    await send(services)


async def test_after_a_day_the_dashboard_says_what_was_lost(cluster, hook, monkeypatch):
    services = cluster.services
    name = await add(cluster, hook.prefix + SECRET, when=["warning"])
    await services.notices.send(ADA.owner, "idle_warning", "It is idle.", pod="default")
    monkeypatch.setattr(sender_module, "now", lambda: now() + timedelta(hours=25))
    hook.next_statuses = [404]
    await send(services)

    [lost] = await services.notices.newest(ADA.owner, 1)
    assert f"did not reach {name}" in lost.message
    assert "status 404" in lost.message
    assert await waiting(services) == {}
    assert SECRET not in lost.message


async def test_an_address_that_the_operator_no_longer_lists_gets_nothing(cluster, mailbox, hook):
    name, context = await add(cluster, hook.prefix + SECRET), cluster.services.context
    fewer = context.settings.model_copy(update={"notify": NotifySettings(**mailbox.settings)})
    services = Services(replace(context, settings=fewer))
    await services.notices.send(ADA.owner, "started", "It runs.", pod="default")
    await send(services)
    assert not (await services.sender.test(ADA.owner, name)).sent
    assert "no longer allows" in (await services.sender.views(ADA.owner))[0].problem
    assert (hook.tries, await waiting(services)) == (0, {})


async def test_a_deleted_users_targets_go(cluster, mailbox):
    services = cluster.services
    await add(cluster)
    await services.notices.send(ADA.owner, "started", "It runs.", pod="default")
    await services.people.delete(ADA.owner, AccessRecord())
    await send(services)
    await services.people.remove_addresses()
    await asyncio.gather(*services.people._removals.running.values())
    assert cluster.objects["secrets", f"devpod-notify-{ADA.owner}"]["data"] == {}
    assert (mailbox.mails, await waiting(services)) == ([], {})


async def test_names_and_limits(cluster, monkeypatch):
    assert [await add(cluster, f"{name}@example.org") for name in "aba"] == ["email", "email-2", "email"]
    with pytest.raises(Refusal, match="name email-2 is taken"):
        await add(cluster, name="email-2")
    for number in range(8):
        await add(cluster, f"{number}@example.org")
    with pytest.raises(Refusal, match="10 addresses, the limit"):
        await add(cluster)

    sender = cluster.services.sender
    monkeypatch.setattr(sender._courier, "send", AsyncMock())
    for _ in range(sender_module.MOST_TESTS_AN_HOUR):
        assert (await sender.test(ADA.owner, "email")).sent
    with pytest.raises(Refusal, match="tests within an hour"):
        await sender.test(ADA.owner, "email")
