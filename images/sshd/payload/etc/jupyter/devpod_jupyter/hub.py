"""Calling the hub's API with the pod's token, which stays in this process."""

import json
import os

from tornado.httpclient import HTTPClientError
from tornado.simple_httpclient import SimpleAsyncHTTPClient

POD = os.environ.get("DEVPOD_POD", "default")
TIMEOUT_SECONDS = 30


class Refused(Exception):
    """Something was not done. The text is for the user."""


async def call_hub(method, path, body=None):
    # Not the client that Jupyter has configured, which may be curl and follow the user's HTTP_PROXY.
    client = SimpleAsyncHTTPClient()
    try:
        response = await client.fetch(
            f"{os.environ['JUPYTERHUB_API_URL'].rstrip('/')}/devpod/v1/{path}",
            method=method,
            body=body if method == "POST" else None,
            headers={
                "Authorization": f"token {os.environ['JUPYTERHUB_API_TOKEN']}",
                "Content-Type": "application/json",
            },
            request_timeout=TIMEOUT_SECONDS,
            follow_redirects=False,
            raise_error=False,
        )
        answer = json.loads(response.body)
    except (OSError, HTTPClientError, ValueError):
        raise Refused("The hub did not answer. Try again in a moment.") from None
    if response.code >= 300:
        raise Refused(answer.get("message") or f"The hub answered {response.code}.")
    return answer
