"""Which of GitHub's 403s say something about the account."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.authenticator import DevPodGitHubAuthenticator

TOKEN = {"access_token": "a-token", "token_type": "bearer"}


async def ask_a_github_that_says(message):
    async def forbidden(_):
        return web.json_response({"message": message}, status=403)

    app = web.Application()
    app.router.add_get("/user", forbidden)
    async with TestServer(app) as server:
        authenticator = DevPodGitHubAuthenticator(github_api=str(server.make_url("")).rstrip("/"))
        return await authenticator.ask_again("ada", TOKEN)


async def test_a_suspended_account_is_no_member():
    assert await ask_a_github_that_says("Sorry. Your account was suspended.") == (TOKEN, None)


async def test_a_rate_limit_says_nothing():
    with pytest.raises(Refusal, match="GitHub did not answer"):
        await ask_a_github_that_says("API rate limit exceeded for user ID 1.")


async def test_an_enterprises_ip_allow_list_is_named():
    said = (
        "Although you appear to have the correct authorization credentials, the `acme` enterprise has an IP "
        "allow list enabled, and your IP address is not permitted to access this resource."
    )
    with pytest.raises(Refusal, match="keeps the hub from checking"):
        await ask_a_github_that_says(said)
