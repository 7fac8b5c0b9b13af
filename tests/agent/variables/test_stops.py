"""Variables across real stops: the pod's init, a real Jupyter and real kernels."""

import shutil
from pathlib import Path

import pytest

from sandbox.ports import is_listening
from tests.agent.variables.pods import Pod, kernel_python
from tests.support import wait_until

pytestmark = pytest.mark.slow

CELLS = Path(__file__).with_name("cells")


@pytest.fixture
def lab(pod):
    return Pod(pod, kernel_python())


def test_variables_come_back_to_their_own_notebook_until_its_kernel_is_restarted(lab):
    lab.start()
    first, busy = lab.open(), lab.open("busy.ipynb")
    first.run(
        "import os, xml.dom.minidom, xml; os.mkdir('sub'); os.chdir('sub'); x = [1]; log = open('log', 'w')"
    )
    first.run("log.write('kept'); log.flush(); os.environ['TOKEN'] = 'secret'")
    busy.run(
        "import time\nsteps = 0\nprint('go', flush=True)\nwhile True: steps += 1; time.sleep(0.01)", "started"
    )
    lab.request("PATCH", "contents/busy.ipynb", path="renamed.ipynb")
    lab.request("PATCH", f"sessions/{busy.session}", path="renamed.ipynb")
    wait_until(lambda: "renamed" in (lab.local.root / "run/kernels/notebooks.json").read_text())
    message = lab.stop()
    assert "saved 3 of a.ipynb, but not log" in message
    assert "saved 2 of renamed.ipynb after interrupting its cell" in message
    assert lab.store.stat().st_mode & 0o777 == 0o700
    assert not any(b"secret" in file.read_bytes() for file in lab.store.glob("*/*/*"))

    shutil.copy(lab.home / "a.ipynb", lab.home / "copy.ipynb")
    (lab.home / "renamed.ipynb").rename(lab.home / "moved.ipynb")
    lab.start()
    first, moved, copy = lab.open(), lab.open("moved.ipynb"), lab.open("copy.ipynb")
    assert first.run("print(x, os.path.basename(os.getcwd()), xml.dom.minidom.Node.TEXT_NODE)") == "[1] sub 3"
    assert "Not restored: log (it is or holds a file)" in first.note
    assert "Environment variables to set again: TOKEN" in first.note
    assert (lab.home / "sub/log").read_text() == "kept"
    assert moved.run("print(steps > 0)") == "True"
    assert "was interrupted" in moved.note
    assert (copy.run("print('x' in dir())"), copy.note) == ("False", "")
    first.restart()
    assert first.run("print('x' in dir())") == "False"
    lab.stop()

    first = lab.start().open()
    assert first.run("print('x' in dir())") == "False"
    assert "Restored 3 variables" in first.run("%variables restore")


def test_a_save_begins_at_the_warning_and_outlasts_a_kill_and_a_change_of_image_waits(lab):
    notebook = lab.start().open()
    notebook.run("x = 1")
    assert not lab.saves()
    lab.local.end_lease_in(1000)
    wait_until(lab.saves)
    lab.local.end_lease_in(9000)
    wait_until(lambda: (lab.local.root / "run/showing.json").read_text() == "[]")
    notebook.run("x = 2; print('go', flush=True); import time; time.sleep(600)", "started")
    lab.local.stop()
    wait_until(lambda: not is_listening(lab.local.jupyter_port))

    notebook = lab.start(JUPYTER_IMAGE="lab:2").open()
    assert notebook.run("print('x' in dir())") == "False"
    assert "the image was lab:1, and is now lab:2" in notebook.note
    assert "Cells ran after that save" in notebook.run("%variables restore")
    assert notebook.run("print(x)") == "1"
    notebook.run("%variables off")
    assert (lab.stop(), lab.saves()) == ("", [])


def test_a_slow_save_delays_no_stop_and_a_value_that_crashes_its_load_is_left_out(lab):
    notebook = lab.start(DEVPOD_GRACE="3").open()
    notebook.run(
        "import os, time\nclass Bomb:\n def __reduce__(self): return os._exit, (1,)\nbomb = Bomb(); x = 1"
    )
    notebook.run("%variables save")
    notebook.run("class Slow:\n def __reduce__(self): time.sleep(600)\nslow = Slow(); x = 2")
    assert "time ran out" in lab.stop()

    notebook = lab.start().open()
    notebook.run("pass", until="restarting")
    assert "Not restored: bomb (loading it ended the kernel)" in notebook.run("%variables restore")
    assert "ended while it loaded bomb" in notebook.note
    assert notebook.run("print(x)") == "1"


def test_torch_numpy_pandas_sklearn_and_transformers_carry_on(lab):
    notebook = lab.start().open()
    notebook.run((CELLS / "libraries_before.txt").read_text())
    lab.stop()
    notebook = lab.start().open()
    notebook.run((CELLS / "libraries_after.txt").read_text())
    assert [line.split()[2] for line in notebook.note.splitlines() if "Not restored" in line] == [
        "mapped",
        "batches",
    ]
    assert "as if detached: loss" in notebook.note
