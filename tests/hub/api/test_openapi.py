"""openapi.json is valid, lists exactly the routes that the hub has, and describes what they really answer."""

import json
import re
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from sandbox.ports import LOOPBACK
from tests.hub.mock_hub import API, until
from tests.support.webhook import webhook_server

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAcUcZmWOCDvAML6Xd0k34NEjcj3z54dVMFKTJKeAl6L"
METHODS = ("get", "post", "put", "patch", "delete")


class Described:
    """Makes calls, and holds each request and answer to the description."""

    def __init__(self, spec, client):
        self._spec, self._client = spec, client
        self.succeeded = set()

    def _check(self, schema, value):
        Draft202012Validator({**schema, "components": self._spec["components"]}).validate(value)

    async def __call__(self, route, body=None, *, client=None, params=None, **parts):
        method, path = route.lower().split()
        operation = self._spec["paths"][f"/{path}"][method]
        if body is not None:
            self._check(operation["requestBody"]["content"]["application/json"]["schema"], body)
        answer = await (client or self._client).request(
            method, API + path.format(**parts), json=body, params=params
        )
        described = operation["responses"][str(answer.status_code) if answer.is_success else "default"]
        if answer.is_success:
            self.succeeded.add(f"{method} /{path}")
        if "content" not in described:
            assert not answer.content
            return None
        media_type = answer.headers["content-type"].partition(";")[0]
        if not (schema := described["content"][media_type].get("schema")):
            return answer.content
        if media_type == "application/json":
            self._check(schema, answer.json())
            return answer.json()
        for line in answer.text.splitlines():
            self._check(schema, line if media_type == "text/plain" else json.loads(line))
        return answer.text


async def test_the_description_is_valid_and_its_routes_are_the_hubs(start_hub):
    hub = await start_hub()
    anyone, user = hub.client(), hub.user()
    spec = (await anyone.get(f"{API}openapi.json")).json()
    validate(spec)
    assert f"{hub.url}{API}".endswith(f"{spec['servers'][0]['url']}/")

    routed = [pattern.partition(API)[2] for pattern, *_ in hub.app.handlers if API in pattern]
    paths = {"/" + re.sub(r"\(\?P<(\w+)>.*?\)", r"{\1}", each).replace("\\", "") for each in routed}
    assert paths - {"/.*"} == spec["paths"].keys()
    for path, operations in spec["paths"].items():
        for method in METHODS:
            answer = await anyone.request(method, API + re.sub(r"[{}]", "", path[1:]))
            assert (answer.status_code == 405) == (method not in operations), (method, path)
    assert (await user.http.get(f"{API}nothing")).json()["reason"] == "not_found"

    for body in (b"{", b"[]", b'{"gpu": 2}', b'{"gpu": "\\ud800"}', b"\xff", b" " * 2**21):
        answer = await user.http.post(f"{API}pods", content=body)
        assert answer.json()["reason"] == ("too_large" if len(body) > 2**20 else "bad_request")
    for name in ("%00", "a%2Fb", "x" * 5000):
        assert (await user.http.get(f"{API}pods/{name}")).is_client_error, name


async def administer(call, user_name, job_id, waiting_id):
    why, pod = {"reason": "For the test."}, "POST admin/users/{user_name}/pods/{name}"
    for path in ("summary", "work", "nodes", "timeline", "queue"):
        await call(f"GET admin/{path}")
        await call(f"GET board/{path}")
    for action, more in (("warn", {}), ("extend", {"by": "1h"})):
        await call(f"{pod}/{action}", why | more, user_name=user_name, name="default")
        await call(f"POST admin/jobs/{{job_id}}/{action}", why | more, job_id=job_id)
    await call(f"{pod}/exempt", why | {"duration": "1h"}, user_name=user_name, name="default")
    await call("POST admin/queue/{request_id}/move", why | {"to": "front"}, request_id=waiting_id)
    await call("POST admin/jobs/{job_id}/stop", why, job_id=waiting_id)
    await call("GET admin/jobs/{job_id}", job_id=job_id)
    await operate(call, user_name, why)
    await call("POST admin/cull", {"dry_run": True})
    await call("POST admin/doctor")
    await call("POST admin/doctor/probes", {"network": False})
    for path in ("overview", "disks", "audit", "usage", "history"):
        await call(f"GET admin/{path}")


async def operate(call, user_name, why):
    node = (await call("GET admin/nodes"))["items"][0]["name"]
    await call("POST admin/nodes/{node}/out", why, node=node)
    await call("POST admin/quotas", why | {"name": user_name, "limits": {"pods": 99}, "duration": "1d"})
    news = await call("POST admin/announcements", {"message": "News."})
    for path in ("admin/bad-nodes", "admin/quotas", "admin/announcements", "announcements"):
        assert await call(f"GET {path}")
    await call("POST admin/nodes/{node}/in", why, node=node)
    await call("DELETE admin/quotas", params=why | {"name": user_name})
    await call("DELETE admin/announcements/{announcement_id}", announcement_id=news["id"])
    next_week = why | {"at": (datetime.now(UTC) + timedelta(days=7)).isoformat(), "duration": "1h"}
    windows = {"maintenance": {"nodes": [node]}, "reservations": {"group": "class", "gpu": "h100:1"}}
    for path, more in windows.items():
        window = await call(f"POST admin/{path}", next_week | more)
        assert await call(f"GET admin/{path}"), window
        await call(f"DELETE admin/{path}/{{window_id}}", window_id=window["id"])


async def manage_disks(call):
    await call("POST disks", {"name": "trial", "size": "1Gi"})
    await until(lambda: is_ready(call, "GET disks/{name}", "trial"))
    await call("POST disks/{name}/resize", {"size": "2Gi"}, name="trial")
    await call("POST disks/{name}/snapshots", {"name": "monday"}, name="trial")
    await until(lambda: is_ready(call, "GET disk-snapshots/{name}", "monday"))
    await call("POST disk-snapshots/{name}/restore", {"to": "restored"}, name="monday")
    await call("DELETE disks/{name}", name="restored", params={"confirm": "restored"})
    await call("POST disks/{name}/clone", {"name": "cloned"}, name="trial")
    await call("DELETE disks/{name}", name="cloned", params={"confirm": "cloned"})
    await call("GET disk-snapshots")
    await call("DELETE disk-snapshots/{name}", name="monday", params={"confirm": "monday"})


async def is_ready(call, route, name):
    return (await call(route, name=name))["state"] == "ready"


@pytest.fixture
def hooks(c, in_the_cluster):
    with webhook_server() as server:
        prefix = f"http://{LOOPBACK}:{server.server_port}/hooks/"
        c.DevPod.notify = {"servers": {prefix: "mattermost"}}
        yield prefix


async def manage_targets(call, hooks):
    await call("POST notify/targets", {"address": f"{hooks}a", "name": "chat"})
    await call("GET notify/services")
    await call("GET notify/targets")
    await call("PATCH notify/targets/{name}", {"when": ["fail"]}, name="chat")
    assert (await call("POST notify/targets/{name}/test", name="chat"))["sent"]
    await call("DELETE notify/targets/{name}", name="chat")


async def use_the_pod(call, guest):
    pod = {"name": "default"}
    share = await call("POST pods/{name}/shares", {"user": guest.name, "port": 7860}, **pod)
    await call("GET shares")
    await call("DELETE shares/{share_id}", share_id=share["id"])

    program = {"purpose": "kernel", "gpu": "h100", "command": ["sleep", "600"]}
    kernel = {"job_id": (await call("POST pods/{name}/interactive", program, **pod))["id"]}
    await until(lambda: is_running(call, kernel))
    await call("POST jobs/{job_id}/keep", **kernel)
    await call("POST jobs/{job_id}/cancel", **kernel)

    # With no node to itself, the resize waits.
    others = []
    for gpu in ("h100:8", "h100"):
        others.append({"job_id": (await call("POST jobs", {"command": ["sleep", "600"], "gpu": gpu}))["id"]})
        await until(partial(is_running, call, others[-1]))
    await call("POST pods/{name}/resize", {"gpu": "h100:8"}, **pod)
    await call("DELETE pods/{name}/resize", **pod)
    for other in others:
        await call("POST jobs/{job_id}/cancel", **other)


async def is_running(call, job):
    return (await call("GET jobs/{job_id}", **job))["state"] == "running"


async def test_every_operation_answers_as_described(start_hub, c, hooks):
    c.DevPod.queue = {"public": True}
    hub = await start_hub()
    admin, user = hub.user(admin=True, groups=["class"]), hub.user()
    spec = (await user.http.get(f"{API}openapi.json")).json()
    call = Described(spec, user.http)

    await manage_targets(call, hooks)
    await call("POST pods", {"gpu": "h100", "dry_run": True})
    assert (await call("POST pods", {"gpu": "v100"}))["reason"] == "no_such_gpu_type"
    await call("POST pods", {"gpu": "h100", "duration": "1h"})
    command = {"command": ["sh", "-c", "echo hello; sleep 600"]}
    job = {"job_id": (await call("POST jobs", command))["id"]}
    key = await call("POST keys", {"key": KEY})
    await call("PUT secrets/variables/{name}", {"value": "b"}, name="A")
    await call("PUT secrets/registries/{host}", {"username": "a", "password": "b"}, host="registry.invalid")
    await user.reaches("running")
    await use_the_pod(call, admin)
    waiting = await call("POST jobs", command | {"gpu": "h100:8", "nodes": 2})
    await until(lambda: is_running(call, job))
    await until(lambda: call("GET jobs/{job_id}/logs", **job))

    for path in "me ssh keys gpus profiles images disks pods jobs launchers secrets openapi.json".split():  # noqa: SIM905
        await call(f"GET {path}")
    for route in ("GET jobs/{job_id}", "GET jobs/{job_id}/trials", "GET jobs/{job_id}/log-stream"):
        await call(route, **job)
    await call("POST jobs/{job_id}/ticket", {}, **job)
    assert (await call("GET jobs/{job_id}/request", **job))["command"] == command["command"]
    await call("GET jobs/{job_id}/removable-outputs", **job)
    await call("POST files")
    await call("GET pods/{name}", name="default")
    await call("POST pods/{name}/ticket", name="default")
    await call("POST pods/{name}/extend", {"by": "1h"}, name="default")
    await call("GET pods/{name}/extension", name="default")
    await call("GET jobs/{job_id}/extension", **job)
    await call("POST pods", {"name": "spare", "gpu": "h100:8", "nodes": 2})
    await call("DELETE pods/{name}", name="spare")
    await user.reaches("stopped", name="spare")
    await call("POST pods/{name}/remove", name="spare")
    await call("POST pods/{name}/keep", name="default")
    await call("POST jobs/{job_id}/extend", {"by": "1h"}, **job)
    await call("GET queue/forecast", params={"gpu": "h100"})
    await manage_disks(call)
    for path in "queue limits notices usage history top shared-volumes storage images/policy".split():  # noqa: SIM905
        await call(f"GET {path}")
    await administer(partial(call, client=admin.http), user.name, job["job_id"], waiting["id"])
    await call("DELETE secrets/variables/{name}", name="A")
    await call("DELETE secrets/registries/{host}", host="registry.invalid")
    await call("DELETE keys/{key_id}", key_id=key["id"])
    again = await call("POST jobs/{job_id}/rerun", {}, **job)
    await call("POST jobs/{job_id}/cancel", job_id=again["id"])
    pipeline = await call("POST pipelines", {"steps": [command | {"name": "a"}], "after": [job["job_id"]]})
    await call("POST jobs/{job_id}/cancel", job_id=pipeline["id"])
    await call("GET jobs/{job_id}/removable-outputs", job_id=pipeline["id"])
    await call("POST admin/jobs/{job_id}/cancel", client=admin.http, **job)
    why, pod = {"reason": "For the test."}, {"user_name": user.name, "name": "default"}
    await call("POST admin/users/{user_name}/pods/{name}/stop", why, client=admin.http, **pod)
    await call("DELETE pods/{name}", name="default")
    await call("DELETE admin/users/{user_name}/pods/{name}", client=admin.http, **pod)

    code = await call("POST login", {"device": "laptop"}, client=hub.client())
    browser, xsrf = await user.browser()
    await browser.post("devpod/login", data={"code": code["user_code"], "decision": "approve", "_xsrf": xsrf})
    login = await call("POST login/token", {"device_code": code["device_code"]}, client=hub.client())
    await call("DELETE token", client=hub.client(login["token"]))

    claim = (await call("GET disks"))[0]["claim"]
    trial = (await call("GET disks/{name}", name="trial"))["claim"]
    await user.reaches("stopped")
    for action in ("block", "unblock"):
        await call(f"POST admin/users/{{user_name}}/{action}", why, client=admin.http, user_name=user.name)
    await call("POST admin/users/{user_name}/offboard", why, client=admin.http, user_name=user.name)
    (await admin.http.delete(f"api/users/{user.name}")).raise_for_status()

    async def removed():
        return await call("DELETE admin/disks/{claim}", client=admin.http, claim=claim) is None

    async def given():
        body = why | {"user": admin.name}
        answer = await call("POST admin/disks/{claim}/give", body, client=admin.http, claim=trial)
        return answer.get("owner") == admin.name

    await until(removed)
    await until(given)
    secret = await hub.kubectl("get", "secret", "devpod-backup-key", "--output=jsonpath={.data.key}")
    backup = await call("POST admin/backup", {"key": b64decode(secret).decode()}, client=hub.client())
    assert backup.startswith(b"PK")
    assert [each["state"] for each in await call("GET admin/blocked", client=admin.http)] == ["blocked"]
    await call("POST admin/users/{user_name}/undelete", why, client=admin.http, user_name=user.name)
    assert call.succeeded == {f"{method} {path}" for path, each in spec["paths"].items() for method in each}
