"""A user's config cannot cut Jupyter off, and a Jupyter that cannot start is named."""

import json
import os
import signal

import httpx
import pytest

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.jupyter.problem import cause_in
from devpod_spawner.core.idle.probe import Reading, jupyter_facts
from tests.agent.init.test_main import answer
from tests.agent.watched_pod import WatchedPod
from tests.support import wait_until

JUPYTER = ("python3", "-m", "jupyter_server", "--IdentityProvider.token=t")


def configure(pod, text):
    replace_file(pod.home / ".jupyter" / "jupyter_server_config.py", text)


def start(pod, *command, **variables):
    """Returns a client of Jupyter's, once something answers where the hub looks."""
    pod.launch(*command, env={"JUPYTERHUB_SERVICE_PREFIX": "/user/ada/", **variables})
    url = f"http://127.0.0.2:{pod.jupyter_port}/user/ada/"
    wait_until(lambda: answer(f"{url}api"))
    return httpx.Client(base_url=url, headers={"Authorization": "token t"}, trust_env=False)


def problem(pod):
    file = pod.root / "run" / "jupyter-problem.json"
    return json.loads(file.read_text()) if file.exists() else None


def singleuser(pod, script):
    replace_file(pod.folder / "bin" / "jupyterhub-singleuser", f"#!/bin/sh\n{script}", 0o755)
    pod.environment["PATH"] = f"{pod.folder}/bin:/usr/bin:/bin"
    return "jupyterhub-singleuser"


def test_a_laptops_config_moves_nothing_and_folders_and_disks_can_be_handled(pod):
    settings = {"ip": "localhost", "port": 1, "base_url": "/mine/", "certfile": "/gone.pem", "sock": "/gone"}
    configure(pod, "\n".join(f"c.ServerApp.{name} = {value!r}" for name, value in settings.items()))
    replace_file(pod.home / "old" / "run" / "log.txt", "")
    replace_file(pod.folder / "outputs" / "result.txt", "42")
    replace_file(pod.home / "shared" / "team" / "theirs.txt", "")
    replace_file(pod.home / "disks" / "mine.img", "")
    disks = [
        {"name": path.name, "path": str(path), "read_only": False}
        for path in (pod.home, pod.folder / "outputs", pod.home / "shared" / "team")
    ]
    jupyter = start(
        pod, *JUPYTER, "--FileContentsManager.delete_to_trash=False", DEVPOD_DISKS=json.dumps(disks)
    )
    assert problem(pod) is None

    jupyter.delete("api/contents/old").raise_for_status()
    assert not (pod.home / "old").exists()
    for path in ("shared", "shared/team"):
        assert "whole disk or shared volume" in jupyter.delete(f"api/contents/{path}").json()["message"]
    assert (pod.home / "shared" / "team" / "theirs.txt").exists()
    assert [file.name for file in (pod.home / "disks").iterdir()] == ["mine.img"]
    [outputs] = jupyter.get("api/contents/devpod-disks").json()["content"]
    assert jupyter.get(f"files/{outputs['path']}/result.txt").text == "42"
    for path in (outputs["path"], "devpod-disks"):
        jupyter.delete(f"api/contents/{path}")
        assert (pod.folder / "outputs" / "result.txt").exists()

    key = jupyter.post("devpod-notices/key").json()["key"]
    assert jupyter.get("devpod-notices/current", headers={"X-Devpod-Key": key}).status_code == 200
    assert jupyter.post("devpod-notices/key", headers={"Authorization": ""}).status_code == 403


# As jupytext does, it brings a contents manager of its own. As JupyterLab does, it copies a user's old settings.
LATER_EXTENSION = """
from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager
from traitlets.config import Config

class Manager(AsyncLargeFileManager):
    async def get(self, path, **options):
        return await super().get(path, **options) | {"name": "from the image"}

def _link_jupyter_server_extension(server):
    server.update_config(Config(ServerApp={"port": 1, "base_url": "/mine/", "contents_manager_class": Manager}))

def _load_jupyter_server_extension(server):
    pass
"""


def test_the_images_extensions_keep_their_manager_and_one_that_has_changed_is_named(pod):
    site, team = pod.folder / "site", pod.home / "team"
    replace_file(site / "later.py", LATER_EXTENSION)
    replace_file(site / "jupyter_server_proxy" / "handlers.py", "class ProxyHandler: pass")
    team.mkdir()
    disks = json.dumps([{"name": "team", "path": str(team), "read_only": False}])
    enable = "--ServerApp.jpserver_extensions=later=1"
    jupyter = start(pod, *JUPYTER, enable, PYTHONPATH=str(site), DEVPOD_DISKS=disks)
    assert jupyter.get("api/contents/team").json()["name"] == "from the image"
    assert "whole disk" in jupyter.delete("api/contents/team").json()["message"]
    log = pod.root / "run" / "jupyter.log"
    wait_until(lambda: "is running at" in log.read_text())
    assert log.read_text().count("has no ProxyHandler._build_proxy_request") == 1
    assert "does not fit" not in log.read_text()
    assert not (pod.root / "run" / "jupyter-unwatched").exists()


@pytest.mark.slow
def test_a_jupyter_whose_kernels_cannot_be_followed_runs_and_is_never_taken_for_idle(pod):
    (pod.root / "etc/jupyter/devpod_jupyter/kernels.py").write_text("from zmq import gone")
    jupyter = start(pod, *JUPYTER)
    assert jupyter.post("devpod-notices/key").status_code == 200
    assert (pod.root / "run" / "jupyter-unwatched").exists()
    wait_until(
        lambda: "devpod_jupyter.kernels does not fit" in (pod.root / "run" / "jupyter.log").read_text()
    )


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("echo No such folder; exit 1", "No such folder"),
        ("exit 0", "ends with code 0"),
        ("sleep 600", "hangs"),
    ],
)
def test_a_config_that_jupyter_does_not_start_with_is_left_out(pod, fault, cause):
    pod.hasten("jupyter/runner.py", STALLED_SECONDS=1)
    configure(pod, fault)
    script = (
        'config=${JUPYTER_CONFIG_DIR:-~/.jupyter}/jupyter_server_config.py; [ ! -e "$config" ] || . "$config"\n'
        f"exec python3 -m http.server {pod.jupyter_port}"
    )
    assert start(pod, singleuser(pod, script)).get("api").status_code == 404
    assert cause in wait_until(lambda: problem(pod))["cause"]
    assert problem(pod)["runs_without_config"]
    wait_until(lambda: "without your settings" in (pod.root / "run" / "showing.json").read_text())


def test_the_hub_is_told_why_jupyter_cannot_start_until_it_does(empty_pod):
    pod = empty_pod
    pod.hasten("jupyter/runner.py", PAUSES=(0.1, 0.1, 0.3))
    script = f"[ -e repaired ] && exec python3 -m http.server {pod.jupyter_port}; python3 -c 'import gone'"
    watched = WatchedPod(pod, server=("sh", "-c", script))
    reading = Reading.model_validate(watched.when(lambda sample: "jupyter" in sample))
    facts = jupyter_facts(reading.jupyter)
    assert facts["reason"] == "jupyter_failing"
    assert "cannot start: ModuleNotFoundError: No module named 'gone'. SSH works" in facts["message"]
    (pod.home / "repaired").touch()
    watched.when(lambda sample: "jupyter" not in sample)


def test_a_jupyter_that_freezes_is_named_until_it_goes_on(empty_pod):
    pod = empty_pod
    pod.hasten("jupyter/problem.py", FROZEN_SECONDS=1)
    extension = pod.folder / "payload/etc/jupyter/devpod_jupyter/heartbeat.py"
    extension.write_text(extension.read_text().replace("BEAT_SECONDS = 10", "BEAT_SECONDS = 0.1"))
    watched = WatchedPod(pod, server=("sh", "-c", f"echo $$ >pid; exec {' '.join(JUPYTER)}"))
    wait_until((pod.root / "run" / "jupyter-heartbeat").exists)
    pid = int((pod.home / "pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    reading = Reading.model_validate(watched.when(lambda sample: "jupyter" in sample))
    assert jupyter_facts(reading.jupyter)["reason"] == "jupyter_frozen"
    os.kill(pid, signal.SIGCONT)
    watched.when(lambda sample: "jupyter" not in sample)


def test_the_cause_is_the_last_error_and_not_the_last_line():
    output = (
        "[C 2027-01-02 12:00:00.000 ServerApp] Bad config: no folder\n[I 2027-01-02 ServerApp] Exiting\n\n"
    )
    assert cause_in(output) == "Bad config: no folder"
    assert cause_in("[I 2027-01-02 ServerApp] Starting\n") is None
