"""One hub for the table and the fuzzer."""

from contextlib import ExitStack, contextmanager

import pytest

from sandbox.ports import LOOPBACK
from tests.access.world import FUZZER, LEAD_SCOPES, LEADS_OF
from tests.support.own_hub import extended_resource, own_hub
from tests.support.webhook import webhook_server

CONFIG = f"""
c.DevPod.volumes = dict.fromkeys(("data", "cache"), False)
c.DevPod.queue = {{"public": True}}
c.DevPod.storage = {{"max_disks": 100, "max_snapshots": 100}}
c.DevPod.requests = {{"burst": 100_000}}
c.DevPod.idle = {{"mode": "off"}}
c.KubeSpawner.delete_grace_period = 1

def never_run_what_the_fuzzer_makes_up(spawner):
    if spawner.user.name.startswith({FUZZER!r}):
        spawner.scheduler_name = "nobody"

c.KubeSpawner.pre_spawn_hook = never_run_what_the_fuzzer_makes_up
"""


@pytest.fixture(scope="package")
def hub(sandbox):
    with access_hub(sandbox) as started:
        yield started


@contextmanager
def access_hub(sandbox, more_config=""):
    organization = sandbox.github.organization
    roles = [
        {
            "name": leads,
            "groups": [f"{organization}:{leads}"],
            "scopes": ["admin-ui", *(f"{scope}!group={organization}:{team}" for scope in LEAD_SCOPES)],
        }
        for team, leads in LEADS_OF.items()
    ]
    with (
        extended_resource(sandbox, {sandbox.nodes[0]: 64}) as resource,
        own_hub(sandbox) as hub,
        ExitStack() as stack,
    ):
        with sandbox.network():
            hub.hooks = f"http://{LOOPBACK}:{stack.enter_context(webhook_server()).server_port}/hooks/"
        shares = {"cpu_per_gpu": "10m", "memory_per_gpu": "128Mi"}
        gpu_types = {"h100": {"resource": resource, "counts": [1, 64], **shares}}
        ours = {"gpu_types": gpu_types, "notify": {"servers": {hub.hooks: "mattermost"}}}
        hub.start(f"{CONFIG}c.DevPod.update({ours})\nc.JupyterHub.load_roles = {roles}\n{more_config}")
        yield hub
