"""SSH in the least helpful pod: an unknown uid, a read-only root, a full disk, loosened keys."""

import json
import socket
from contextlib import ExitStack

import pytest

from devpod_spawner.agent.sidecar.plain_port import MOST_LOGGING_IN
from tests.agent.remote import Jupyter, Terminal, echoes, open_ssh, python, without_proxy
from tests.support import unique, wait_until
from tests.support.network import policy_values

pytestmark = pytest.mark.slow

UID = 54321
WHO = "whoami && " + python("import os, pwd; print(pwd.getpwuid(os.getuid()).pw_dir)")
# To the pod's own plain port, with nothing but what ssh finds in ~/.ssh.
CLONE = "git ls-remote itself:repo.git && echo reached"


@pytest.fixture(scope="module")
def owner(sandbox, new_user):
    name = unique("odd")
    config = f"""
is_odd = lambda spawner: spawner.user.name == {name!r}
c.KubeSpawner.uid = lambda spawner: {UID} if is_odd(spawner) else 1000
c.KubeSpawner.container_security_context = lambda spawner: {{"readOnlyRootFilesystem": is_odd(spawner)}}
c.DevPod.ssh = {{"image": {sandbox.images.sshd!r}, "node_port": True}}
c.DevPod.images = {{
    "first": {{"image": {sandbox.images.user!r}, "default": True}},
    "second": {{"image": {sandbox.images.user_other!r}}},
}}
"""
    with sandbox.configured(config), policy_values(sandbox, sandbox.namespace, sshNodePort=True):
        owner = new_user(name)
        yield owner
        owner.clean_up()


@pytest.fixture
def pod(owner):
    """Started unless the last test left it running."""
    if ("default", "running") not in [(pod["name"], pod["state"]) for pod in owner.api.get("pods").json()]:
        owner.up()
        give_the_pod_a_key(owner)
    return owner.pod()


def give_the_pod_a_key(user):
    config = "Host itself\n HostName 127.0.0.1\n Port 2222\n User dev\n StrictHostKeyChecking accept-new\n"
    user.ssh("mkdir -p .ssh; umask 077; cat >.ssh/config; git init -q --bare repo.git", input=config)
    user.ssh("umask 077; cat >.ssh/id_ed25519", input=user.key.read_text())


def claim_of(user, disk):
    return next(each["claim"] for each in user.api.get("disks").json() if each["name"] == disk)


def test_an_unknown_uid_has_a_name_and_outgoing_ssh_everywhere(sandbox, owner, pod):
    assert owner.ssh(
        f"id -u; grep -c {UID} /etc/passwd; findmnt -no OPTIONS / | cut -c-2"
    ).stdout.split() == [
        str(UID),
        "0",
        "ro",
    ]
    script, expected = f"{WHO} && {CLONE}", ["dev", "/workspace", "reached"]
    assert owner.ssh(script).stdout.split() == expected
    assert "\r\n".join(expected) in Jupyter(sandbox, owner, pod).in_terminal(script)
    with Terminal(owner) as terminal:
        terminal.expect("dev@")
    job = owner.ctl("run", "--", "sh", "-c", f"id -u && {WHO} && ssh -TG itself | grep '^port'")
    assert job.stdout.split() == [str(UID), "dev", "/workspace", "port", "2222"]


def test_the_node_port_lets_the_owner_in_past_strangers_who_stall(sandbox, owner, pod):
    port = wait_until(lambda: owner.pod()["ssh_node_port"])
    address = owner.pod()["node_address"]
    options = without_proxy(address, port)
    with sandbox.network(), ExitStack() as stack:
        wait_until(lambda: owner.ssh("true", *options, check=False).returncode == 0, what="the NodePort")
        session = stack.enter_context(open_ssh(owner, "cat", *options))
        assert echoes(session)
        stalled = []
        for _ in range(MOST_LOGGING_IN + 5):
            stalled.append(stack.enter_context(socket.create_connection((address, port), timeout=20)))
            assert stalled[-1].recv(100).startswith(b"SSH-2.0")
        assert stalled[0].recv(100) == b""
        assert owner.ssh("whoami", *options).stdout == "dev\n"
        assert echoes(session)


def test_a_restart_on_another_image_with_a_full_home_and_loosened_keys(sandbox, new_user, owner, pod):
    owner.ssh("rm -rf .jupyter .local .ipython .config; mkdir .ipython; chmod -R g+rwX .ssh")
    assert "UNPROTECTED PRIVATE KEY" in owner.ssh(CLONE, check=False).stderr
    host_key = owner.api.get("ssh").json()["host_key"]
    owner.down()

    with sandbox.full_disk(claim_of(owner, "workspace")):
        pod = owner.up(image="second")
        assert owner.ssh("printenv JUPYTER_IMAGE").stdout.strip() == sandbox.images.user_other
        assert "No space left" in owner.ssh("echo more >more", check=False).stderr
        assert owner.ssh(CLONE).stdout == "reached\n"
        listed = json.loads(owner.ssh("devpodctl ls --json").stdout)
        assert [each["name"] for each in listed if each["state"] == "running"] == ["default"]

        jupyter = Jupyter(sandbox, owner, pod)
        assert jupyter.request("GET", "lab").status_code == 200
        assert jupyter.in_notebook("print(6 * 7)") == "42\n"
        assert "FULL" in jupyter.in_terminal("rm -f filler && echo more >more")
        owner.down()

    # ssh checked every connection above against this key, strictly.
    assert owner.api.get("ssh").json()["host_key"] == host_key != new_user().api.get("ssh").json()["host_key"]


def test_a_disk_that_only_root_can_write_fails_the_start_with_its_path_and_the_uid(sandbox, owner, pod):
    with sandbox.root_owned_disk(claim_of(owner, "data")):
        owner.api.post("pods", json={"name": "locked"}).raise_for_status()
        wait_until(lambda: owner.pod("locked")["state"] == "failed", what="the start to fail")
    assert f"/data is not writable by uid {UID}" in owner.pod("locked")["message"]
