"""Clients of a hub that shares the test's event loop, so nothing here may block for long."""

import asyncio
import json
import time
from urllib.parse import quote

import httpx
from jupyterhub import orm, roles
from jupyterhub.tests.utils import add_user, public_url

from devpod_spawner.core.containers import main_container
from tests.support import pause_after, unique

API = "api/devpod/v1/"


async def until(condition, timeout=180):
    """Return the first true value of an async function."""
    began = time.monotonic()
    while not (value := await condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"Waited {timeout} s for {condition}"
        await asyncio.sleep(pause_after(waited))
    return value


def environment(pod):
    return {each["name"]: each.get("value", "") for each in main_container(pod)["env"]}


class Hub:
    def __init__(self, app, sandbox, namespace):
        self.app, self._sandbox, self._namespace = app, sandbox, namespace
        self.url = f"{public_url(app)}hub/"
        self._clients = []

    def client(self, token=None):
        headers = {"Authorization": f"token {token}"} if token else {}
        self._clients.append(
            httpx.AsyncClient(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        )
        return self._clients[-1]

    def user(self, name=None, *, groups=(), **columns):
        user = add_user(self.app.db, self.app, name=name or unique("user"), **columns)
        roles.assign_default_roles(self.app.db, entity=user.orm_user)
        user.orm_user.groups = [orm.Group.find(self.app.db, each) or orm.Group(name=each) for each in groups]
        self.app.db.commit()
        return User(self, user)

    async def kubectl(self, *arguments):
        return await asyncio.to_thread(self._sandbox.kubectl, f"--namespace={self._namespace}", *arguments)

    async def objects_of(self, user, kinds="pods,pvc"):
        found = json.loads(await self.kubectl("get", kinds, "--output=json"))["items"]
        return [
            o
            for o in found
            if o["metadata"].get("annotations", {}).get("devpod-spawner.io/user") == user.name
        ]

    async def close(self):
        for client in self._clients:
            await client.aclose()
        await self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
        # Or the namespace's next hub would take this one's users for its own, lost with a database.
        await self.kubectl("delete", "secrets", "--selector=app.kubernetes.io/managed-by=devpod-spawner")


class User:
    def __init__(self, hub, user):
        self._hub, self._user = hub, user
        self.name = user.name
        self.http = self.with_scopes(None)

    def with_scopes(self, scopes):
        return self._hub.client(self._user.new_api_token(scopes=scopes))

    async def browser(self):
        """A client with the hub's cookies, and the XSRF token that its pages carry."""
        browser = self._hub.client()
        await browser.get("login")
        form = {"username": self.name, "password": self.name, "_xsrf": browser.cookies["_xsrf"]}
        await browser.post("login", data=form)
        (await browser.get("home")).raise_for_status()
        return browser, browser.cookies["_xsrf"]

    def server_url(self, server=""):
        return f"api/users/{quote(self.name, safe='')}/" + (
            f"servers/{quote(server)}" if server else "server"
        )

    async def start(self, **body):
        return await self.http.post(f"{API}pods", json=body)

    async def pod(self, name="default"):
        return (await self.http.get(f"{API}pods/{name}")).raise_for_status().json()

    async def reaches(self, *states, name="default"):
        async def reached():
            pod = await self.pod(name)
            assert pod["state"] != "failed" or "failed" in states, pod
            return pod["state"] in states and pod

        return await until(reached)

    async def manifest(self, name="default"):
        """The pod as Kubernetes has it, as soon as it does."""

        async def created():
            return (await self.reaches("starting", "running", name=name))["kubernetes_name"]

        return json.loads(await self._hub.kubectl("get", "pod", await until(created), "--output=json"))

    async def dry_run(self, **body):
        answer = await self.start(dry_run=True, **body)
        assert answer.status_code == 200, answer.text
        return answer.json()["manifests"][-1]

    async def progress(self, server=""):
        """The events that the hub's own progress page shows, to the end."""
        answer = await self.http.get(f"{self.server_url(server)}/progress")
        lines = answer.raise_for_status().text.splitlines()
        return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]

    async def refusal_by_the_hubs_api(self, options, server=""):
        answer = await self.http.post(self.server_url(server), json=options)
        if answer.is_error:
            return answer.json()["message"]
        await self.reaches("failed", name=server or "default")
        last = (await self.progress(server))[-1]
        assert last.get("failed"), last
        return last["message"]
