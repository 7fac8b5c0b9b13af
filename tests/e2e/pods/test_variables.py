import json

import pytest

from tests.agent.remote import Jupyter
from tests.agent.variables.pods import Notebook
from tests.support import wait_until

pytestmark = pytest.mark.slow


def open_notebook(sandbox, user):
    jupyter = Jupyter(sandbox, user, user.pod())
    jupyter.channels = lambda kernel: jupyter._websocket(f"api/kernels/{kernel}/channels")
    session = {"path": "a.ipynb", "name": "a.ipynb", "type": "notebook"}
    return Notebook(jupyter, jupyter.request("POST", "api/sessions", json=session).raise_for_status().json())


def test_variables_outlive_the_pod(sandbox, user):
    user.ctl("up", "--gpu=cpu")
    user.ssh(f"echo '{json.dumps({'cells': []})}' > a.ipynb")
    open_notebook(sandbox, user).run("x = 42")
    user.down()
    wait_until(lambda: "saved 1 of a.ipynb" in user.pod()["message"])
    user.ctl("up")
    assert open_notebook(sandbox, user).run("print(x)") == "42"
