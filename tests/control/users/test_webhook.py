import logging

import pytest

from devpod_spawner.control.users.webhook import MOST_WAITING, Webhook
from tests.support.webhook import SECRET, webhook_server


@pytest.fixture
def hook(monkeypatch, caplog):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(logging.getLogger("JupyterHub"), "propagate", True)
    caplog.set_level(logging.DEBUG)
    with webhook_server() as server:
        yield server


async def post(url, *lines):
    webhook = Webhook(url, pauses=(0, 0, 0))
    for line in lines:
        webhook.post(line)
    await webhook.sender


async def test_a_post_outlasts_passing_trouble_and_arrives_once(hook):
    hook.next_statuses = [429, None, 503]
    await post(hook.url, "one", "two")
    assert (hook.lines, hook.tries) == (["one", "two"], 4)


@pytest.mark.parametrize(
    ("status", "tries", "problem"),
    [
        (500, 4, "status 500"),
        (None, 4, "ServerDisconnectedError"),
        (404, 1, "status 404"),
        (307, 1, "status 307"),
    ],
)
async def test_lasting_trouble_is_given_up_and_logged_without_the_url(hook, caplog, status, tries, problem):
    hook.next_statuses = [status] * 10
    await post(hook.url, "one")
    assert hook.tries == tries
    assert f"1 notices did not reach DevPod.webhook_url: {problem}." in caplog.text
    assert SECRET not in caplog.text


async def test_a_url_that_cannot_be_parsed_is_not_logged(hook, caplog):
    await post(f"http://[/{SECRET}", "one")
    assert "did not reach" in caplog.text
    assert SECRET not in caplog.text


async def test_a_flood_goes_in_few_posts_and_loses_only_its_oldest_lines(hook, caplog):
    lines = [f"{number:0100}" for number in range(MOST_WAITING + 7)]
    await post(hook.url, *lines)
    assert hook.lines == lines[7:]
    assert hook.tries < 30
    assert "7 notices were left out" in caplog.text
