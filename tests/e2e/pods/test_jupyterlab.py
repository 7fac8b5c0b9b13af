"""JupyterLab as a researcher meets it, with the image's own Jupyter and with the supplied one."""

import shlex
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from devpod_spawner.core import names
from tests.agent.remote import Jupyter, Terminal
from tests.support import wait_until
from tests.support.own_hub import own_hub

LAPTOPS_CONFIG = """
c.NotebookApp.ip = "localhost"
c.NotebookApp.port = 9999
c.NotebookApp.base_url = "/mine/"
c.NotebookApp.certfile = "/home/ada/mycert.pem"
c.NotebookApp.allow_remote_access = False
c.NotebookApp.token = ""
"""
CONFIG_FILE = "~/.jupyter/jupyter_server_config.py"
SAVE_AS_JUPYTERLAB_DOES = """async (url) => {
    const headers = { "X-XSRFToken": document.cookie.match(/_xsrf=([^;]*)/)[1] };
    const body = JSON.stringify({ type: "file", format: "text", content: "" });
    return (await fetch(url, { method: "PUT", headers, body })).status;
}"""
LINK_IN_AN_OUTPUT = """() => {
    const output = Object.assign(document.createElement("div"), { className: "jp-OutputArea" });
    const link = output.appendChild(Object.assign(document.createElement("a"), { href: "http://localhost:7860/x" }));
    document.body.append(output);
    link.dispatchEvent(new PointerEvent("pointerdown"));
    return link.href;
}"""
FIRST_INSTALL = """
import pathlib, site
pathlib.Path(site.getusersitepackages(), "just_installed.py").write_text("answer = 42")
import just_installed; print(just_installed.answer)
"""


@pytest.fixture(scope="module")
def hub(sandbox):
    with own_hub(sandbox) as hub:
        images = {"own": sandbox.images.user, "supplied": sandbox.images.base}
        hub.start(
            f"c.DevPod.update({ {'images': images, 'idle': {'sample_every': '1s'}} })\n"
            "c.KubeSpawner.cmd = ['jupyterhub-singleuser']\n"
            "c.KubeSpawner.cpu_guarantee = 0.01\n"
        )
        yield hub


@pytest.fixture
def ada(hub):
    yield (user := hub.user())
    user.clean_up()


def end_lease_in(hub, pod, seconds):
    end = f"{names.EXPIRES_AT}={datetime.now(UTC) + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}"
    hub.kubectl("annotate", "--overwrite", "pod", pod["kubernetes_name"], end)


def configure(hub, pod, text):
    hub.run_in(pod, f"mkdir -p ~/.jupyter; echo {shlex.quote(text)} >{CONFIG_FILE}")


@pytest.mark.parametrize("image", ["own", pytest.param("supplied", marks=pytest.mark.slow)])
def test_a_tab_follows_its_pod_through_a_restart(hub, ada, browser, image):
    pod = ada.up(image=image, persist=False, duration="1h")
    jupyter = Jupyter(hub, ada, pod)
    assert jupyter.in_notebook(FIRST_INSTALL) == "42\n"
    hub.run_in(pod, "echo best >/outputs/result.txt")
    assert jupyter.request("GET", "files/disks/outputs/result.txt").text == "best\n"

    with closing(hub.open_page(browser, ada.name)) as lab, Terminal(ada) as terminal:
        lab.goto(f"{jupyter.url}lab")
        notices = lab.locator("#devpod-notices")
        expect(lab.locator(".jp-DirListing-item", has_text="disks")).to_be_visible(timeout=90_000)
        terminal.expect("Time left")
        end_lease_in(hub, pod, 200)
        expect(notices.get_by_text("lease ends in")).to_contain_text("will be lost", timeout=30_000)
        assert lab.evaluate(LINK_IN_AN_OUTPUT) == f"{jupyter.url}proxy/7860/x"
        end_lease_in(hub, pod, 0)
        terminal.expect(r"Pod default was stopped\. Its time was up\.")
        wait_until(lambda: ada.pod()["state"] == "stopped")

        pod = ada.up(image=image, duration="20m")
        expect(notices).to_contain_text("Save your work", timeout=30_000)
        expect(notices).not_to_contain_text("lost")
        typed = "stat -c %Y /opt/devpod/run/marks/edit"
        wait_until(lambda: lab.keyboard.press("x") or int(hub.run_in(pod, typed)))
        assert lab.evaluate(SAVE_AS_JUPYTERLAB_DOES, f"{jupyter.url}api/contents/saved.txt") == 201


@pytest.mark.slow
@pytest.mark.parametrize("image", ["own", "supplied"])
def test_no_config_cuts_jupyter_off(hub, ada, image):
    configure(hub, ada.up(image=image), LAPTOPS_CONFIG)
    ada.down()
    pod = ada.up(image=image)
    jupyter = Jupyter(hub, ada, pod)
    assert (jupyter.request("GET", "lab").status_code, pod["reason"]) == (200, None)
    assert ada.api.get(f"{jupyter.url}api/contents", headers={"Authorization": ""}).status_code == 403

    configure(hub, pod, 'c.NotebookApp.notebook_dir = c.ServerApp.root_dir = "/home/ada/notebooks"')
    hub.run_in(pod, "kill -9 $(cat /proc/1/task/1/children)")
    wait_until(lambda: ada.pod()["reason"] == "jupyter_config_skipped", 120)
    assert "/home/ada/notebooks" in ada.pod()["message"]
    assert jupyter.request("GET", "lab").status_code == 200


@pytest.mark.slow
def test_up_ls_and_the_doctor_name_a_jupyter_that_cannot_start(hub, ada):
    ada.up(image="own")
    ada.ssh("""echo 'raise ImportError("a bad install")' >$(python3 -m site --user-site)/jupyterhub.py""")
    ada.down()
    for command in ("up", "ls", "doctor"):
        said = " ".join(ada.ctl(command, check=False).stdout.split())
        assert "Jupyter cannot start: ImportError: a bad install" in said, command
