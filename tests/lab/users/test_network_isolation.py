"""What users' pods reach under the chart's NetworkPolicies, from their first moment."""

import json
import shlex
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

from tests.support import wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.own_hub import own_hub

# Prints the names of those that take a connection.
KNOCK = """\
import json, socket, sys
from concurrent.futures import ThreadPoolExecutor
def knock(item):
    with socket.socket() as caller:
        caller.settimeout(2)
        return not caller.connect_ex(tuple(item[1])) and item[0]
print(*sorted(filter(None, ThreadPoolExecutor(9).map(knock, json.loads(sys.argv[1]).items()))))
"""


def test_pods_reach_the_hub_and_public_addresses_and_jobs_only_the_latter(sandbox):
    with own_hub(sandbox) as hub, ExitStack() as stack:
        hub.start("c.DevPod.volumes = dict.fromkeys(('data', 'cache'), False)")
        ada, bob = hub.user(), hub.user()
        bob.api.post("pods", json={"gpu": "cpu"}).raise_for_status()
        pod = ada.up()
        wait_until(lambda: bob.pod()["state"] == "running", 120, "bob's pod")
        [bobs] = hub.objects_of(bob, "pods")
        api = urlsplit(hub.run_in(pod, "printenv JUPYTERHUB_API_URL").strip())
        with sandbox.network():
            private, public = (
                stack.enter_context(socket.create_server((address, 0))).getsockname()
                for address in (sandbox.host_address, sandbox.public_address)
            )
        targets = {
            "hub": (api.hostname, api.port),
            "public": public,
            "private": private,
            "kubernetes": ("kubernetes.default", 443),
            "bobs-jupyter": (bobs["status"]["podIP"], 8888),
            "bobs-sidecar": (bobs["status"]["podIP"], 2223),
        }
        command = ["python3", "-c", KNOCK, json.dumps(targets)]
        job = submit(ada, shlex.join(command))
        assert hub.run_in(pod, shlex.join(command)).split() == ["hub", "public"]
        assert finished(ada, job)["state"] == "succeeded"
        assert log_of(ada, job).splitlines()[0] == "public"
