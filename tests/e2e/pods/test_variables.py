"""A notebook's variables across a stop: with the image's Jupyter, and in a browser with the supplied one."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.agent.remote import Jupyter
from tests.agent.variables.pods import Notebook, new_notebook
from tests.support import wait_until
from tests.support.own_hub import own_hub


def open_notebook(sandbox, user):
    jupyter = Jupyter(sandbox, user, user.pod())
    jupyter.request("PUT", "api/contents/a.ipynb", json={"type": "notebook", "content": new_notebook("a")})
    jupyter.channels = lambda kernel: jupyter._websocket(f"api/kernels/{kernel}/channels")
    session = {"path": "a.ipynb", "name": "a.ipynb", "type": "notebook"}
    return Notebook(jupyter, jupyter.request("POST", "api/sessions", json=session).raise_for_status().json())


def test_variables_outlive_the_pod(sandbox, user):
    user.ctl("up", "--gpu=cpu")
    open_notebook(sandbox, user).run("x = 42; numbers = (n for n in 'a')")
    said = " ".join(user.ctl("down").stdout.split())
    assert "Variables: saved 1 of a.ipynb, but not numbers." in said
    user.ctl("up", "--gpu=cpu")
    assert open_notebook(sandbox, user).run("print(x)") == "42"


def run_in_jupyterlab(lab, url, code):
    lab.goto(f"{url}lab/tree/a.ipynb")
    expect(lab.locator("#jp-main-statusbar")).to_contain_text("| Idle", timeout=120_000)
    lab.locator(".jp-Notebook .cm-content").first.fill(code)
    lab.keyboard.press("Shift+Enter")
    return lab.locator(".jp-Notebook .jp-OutputArea").first


@pytest.mark.slow
def test_they_outlive_jupyters_own_shutdown_and_the_notebook_says_so(sandbox, browser):
    with own_hub(sandbox) as hub:
        hub.start(
            f"c.DevPod.images = { {'supplied': sandbox.images.base} }\nc.KubeSpawner.cmd = ['jupyterhub-singleuser']"
        )
        ada = hub.user()
        jupyter = Jupyter(hub, ada, ada.up())
        jupyter.request(
            "PUT", "api/contents/a.ipynb", json={"type": "notebook", "content": new_notebook("a")}
        )
        with closing(hub.open_page(browser, ada.name)) as lab:
            output = run_in_jupyterlab(lab, jupyter.url, "x = 42; log = open('log', 'w'); x + 1")
            expect(output).to_contain_text("43", timeout=60_000)
            jupyter.request("POST", "api/shutdown").raise_for_status()
            wait_until(lambda: "saved 1 of a.ipynb, but not log" in (ada.pod()["message"] or ""), 120)
            wait_until(lambda: ada.pod()["state"] == "stopped")
        ada.up()
        with closing(hub.open_page(browser, ada.name)) as lab:
            output = run_in_jupyterlab(lab, jupyter.url, "x * 1000")
            expect(output).to_contain_text("42000", timeout=60_000)
            expect(output).to_contain_text("Restored 1 variable")
            expect(output).to_contain_text("Not restored: log (it is or holds a file)")
        ada.clean_up()
