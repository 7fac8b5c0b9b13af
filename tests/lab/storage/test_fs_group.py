"""On storage where the real kubelet applies fsGroup to every file, as it does on nfs-csi and Filestore."""

import hashlib
import os
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sandbox.cluster.storage import FS_GROUP
from tests.support import wait_until
from tests.support.jobs import finished, log_of, submit
from tests.support.journey import run_journey
from tests.support.own_hub import own_hub

OWN_DISKS = {name: {"storage_class": FS_GROUP} for name in ("workspace", "data", "cache", "outputs")}


def lab_claim(sandbox, hub, name):
    """A claim of the operator's that all can write to, with a file that its owner keeps to themselves."""
    sandbox.create_claim(name, namespace=hub.namespace, storage_class=FS_GROUP)
    folder = sandbox.claim_path(name, hub.namespace)
    folder.chmod(0o1777)
    for file, mode in (("open.txt", 0o444), ("private.txt", 0o600)):
        (folder / file).write_text(name)
        (folder / file).chmod(mode)
        os.chown(folder / file, 4000, 4000)
    return folder


def ownership(*folders):
    paths = [path for folder in folders for path in (folder, folder / "open.txt", folder / "private.txt")]
    return [(path.stat().st_gid, oct(path.stat().st_mode)) for path in paths]


@pytest.mark.slow
def test_the_operators_claims_keep_their_group_and_modes_and_our_new_disks_are_writable(sandbox):
    with own_hub(sandbox) as hub, hub.users() as sign_in:
        sets, team, extra, allowed = (
            lab_claim(sandbox, hub, n) for n in ("sets", "team", "extra", "allowed")
        )
        hub.kubectl("label", "pvc", "allowed", "devpod-spawner.io/allow-fs-group=true")
        before = ownership(sets, team, extra)
        operators = {
            "sets": {"claim": "sets", "read_only": True},
            "team": {"claim": "team"},
            "allowed": {"claim": "allowed"},
        }
        hub.start(f"""\
c.DevPod.volumes = {OWN_DISKS | operators}
c.KubeSpawner.volumes = [{{"name": "extra", "persistentVolumeClaim": {{"claimName": "extra"}}}}]
c.KubeSpawner.volume_mounts = [{{"name": "extra", "mountPath": "/extra"}}]
c.KubeSpawner.delete_grace_period = 1
""")
        user = sign_in()
        script = "touch /workspace/a /data/a /team/a /extra/a && cat /sets/open.txt /allowed/private.txt"
        assert hub.run_in(user.up(), script) == "setsallowed"
        assert ownership(sets, team, extra) == before
        assert ownership(allowed)[2] == (100, "0o100660")

        def noted():
            claims = hub.objects_of(user, "pvc")
            return all("devpod-spawner.io/writable-by" in each["metadata"]["annotations"] for each in claims)

        wait_until(noted, what="the disks to be noted as writable")
        assert finished(user, submit(user, script, gpu="cpu"))["state"] == "succeeded"
        assert ownership(sets, team, extra) == before


@pytest.mark.slow
def test_the_journey_with_a_dataset_staged_data_and_a_users_own_ssh_key(sandbox):
    with own_hub(sandbox) as hub, hub.users() as sign_in:
        sets = lab_claim(sandbox, hub, "sets")
        before = ownership(sets)
        hub.start(f"""\
c.DevPod.volumes = {OWN_DISKS}
c.DevPod.shared = {{"enabled": True}}
c.DevPod.jobs = {{"data_claims": {{"sets": []}}}}
c.KubeSpawner.cmd = ["jupyterhub-singleuser"]
c.KubeSpawner.delete_grace_period = 1
""")
        user = sign_in()
        run_journey(hub, user)

        user.up()
        user.ssh("ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519")
        with serving(sandbox, b"rows") as url:
            data = [
                {"name": "sets", "claim": "sets"},
                {"name": "rows", "url": url, "sha256": hashlib.sha256(b"rows").hexdigest()},
            ]

            def read_data():
                job = finished(
                    user, submit(user, "cat /data/sets/open.txt /data/rows/*", gpu="cpu", data=data)
                )
                assert "setsrows" in log_of(user, job["id"]), job

            read_data()
            user.down()
            # The kubelet goes through every file again when a volume's top folder is not as it left it.
            disks = {each["name"]: each["claim"] for each in user.api.get("disks").json()}
            home, staged = (sandbox.claim_path(disks[name], hub.namespace) for name in ("workspace", "data"))
            for folder in (home, staged):
                folder.chmod(0o755)
            (home / "notes.txt").chmod(0o600)
            user.up()
            read_data()
        assert user.ssh("stat -c %a notes.txt .ssh/id_ed25519").stdout.split() == ["660", "600"]
        assert not (staged / "rows.kept").exists()  # a new mode is no edit
        assert ownership(sets) == before


@contextmanager
def serving(sandbox, content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rows.txt").write_bytes(content)
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        with sandbox.network():
            server = ThreadingHTTPServer((sandbox.public_address, 0), handler)
        with server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield f"http://{sandbox.public_address}:{server.server_port}/rows.txt"
            finally:
                server.shutdown()
