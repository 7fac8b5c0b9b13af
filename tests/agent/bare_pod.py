"""The sshd image beside plain Debian, as root with no capabilities, which the hub's namespace forbids."""

import base64
import contextlib
from types import SimpleNamespace

from tests.agent.remote import new_key
from tests.support import unique, wait_until

LAUNCH = 'until [ -e /opt/devpod/ready ]; do sleep 0.05; done; exec /opt/devpod/libexec/launch "$@"'


def container(name, image, mounts, variables, **fields):
    return fields | {
        "name": name,
        "image": image,
        "env": [{"name": variable, "value": value} for variable, value in variables.items()],
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
        "securityContext": {
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def manifest(sandbox, sshd_image, uid):
    sidecar = container(
        "sshd",
        sshd_image,
        {"devpod": "/opt/devpod", "ssh": "/etc/devpod/ssh"},
        {
            "DEVPOD_SSH_BIND": "0.0.0.0",
            "DEVPOD_POD_UID": "unused",
            "DEVPOD_TICKET_KEY": base64.b64encode(bytes(32)).decode(),
        },
    )
    # The server never listens, as with a Jupyter that is still starting.
    notebook = container(
        "notebook",
        sandbox.images.base,
        {"devpod": "/opt/devpod", "tmp": "/tmp", "home": "/workspace"},
        {"HOME": "/workspace"},
        args=["sh", "-c", LAUNCH, "devpod", "sleep", "600"],
    )
    volumes = [{"name": name, "emptyDir": {}} for name in ("devpod", "tmp", "home")]
    volumes.append({"name": "ssh", "secret": {"secretName": "ssh"}})
    return {
        "containers": [sidecar, notebook],
        "volumes": volumes,
        "securityContext": {"runAsUser": uid},
    }


@contextlib.contextmanager
def bare_pod(sandbox, key, sshd_image=None, uid=0):
    """The pod `bare`, which `key` opens on its plain port."""
    namespace = unique("bare")
    where, host_key = f"--namespace={namespace}", new_key(key.with_name(namespace))
    sandbox.kubectl("create", "namespace", namespace)
    try:
        files = (f"--from-file=host_key={host_key}", f"--from-file=authorized_keys={key}.pub")
        sandbox.kubectl("create", "secret", "generic", "ssh", where, *files)
        wait_until(lambda: sandbox.kubectl("get", "serviceaccounts", where, "-oname"))
        metadata = {"name": "bare", "namespace": namespace}
        spec = manifest(sandbox, sshd_image or sandbox.images.sshd, uid)
        sandbox.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        sandbox.kubectl("wait", "--for=condition=Ready", "pod/bare", where, "--timeout=90s")
        address = sandbox.kubectl.get("pod", "bare", where)["status"]["podIP"]
        public = host_key.with_suffix(".pub").read_text()
        yield SimpleNamespace(namespace=namespace, address=address, host_key=public)
    finally:
        sandbox.kubectl("delete", "namespace", namespace, "--wait=false")
