"""Variables across real stops: the pod's init, a real Jupyter and real kernels."""

import json
import shutil
import site
import sys
from pathlib import Path

import pytest

from devpod_spawner.agent.init.notebook_variables import packages_digest
from sandbox.ports import is_listening
from tests.agent.variables.pods import CELLS, Pod, kernel_python
from tests.support import wait_until


@pytest.fixture
def lab(pod):
    return Pod(pod, sys.executable)


def test_variables_come_back_to_their_own_notebook_until_its_kernel_is_restarted(lab):
    (startup := lab.home / "startup.py").write_text("mine = __file__")
    lab.start(PYTHONSTARTUP=str(startup))
    first, busy = lab.open(), lab.open("busy.ipynb")
    assert first.run("print(mine)") == str(startup)
    # It ignores SIGTERM, and ends only with its kernel.
    first.run("__import__('multiprocessing.resource_tracker').resource_tracker.ensure_running()")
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
    first.run("pass", store_history=False)  # as an editor does
    assert not first.note
    assert first.run("print(x, os.path.basename(os.getcwd()), xml.dom.minidom.Node.TEXT_NODE)") == "[1] sub 3"
    assert "Not restored: log (it is or holds a file)" in first.note
    assert "Environment variables to set again: TOKEN" in first.note
    assert (lab.home / "sub/log").read_text() == "kept"
    assert moved.run("print(steps > 0)") == "True"
    assert "was interrupted" in moved.note
    assert (copy.run("print('x' in dir())"), copy.note) == ("False", "")
    first.restart()
    assert first.run("print('x' in dir())") == "False"
    lab.request("POST", "shutdown")
    assert "saved 2 of moved.ipynb" in lab.ended()

    first = lab.start().open()
    assert first.run("print('x' in dir())") == "False"
    assert "Restored 3 variables" in first.run("%variables restore")


@pytest.mark.slow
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


def test_an_image_with_other_packages_is_told_apart_from_its_tags_last(tmp_path):
    packages = Path(site.getsitepackages([str(tmp_path)])[0])
    (packages / "torch-2.12.dist-info").mkdir(parents=True)
    first = packages_digest(tmp_path)
    (packages / "__pycache__").mkdir()
    assert packages_digest(tmp_path) == first
    (packages / "torch-2.12.dist-info").rename(packages / "torch-2.13.dist-info")
    assert packages_digest(tmp_path) != first


@pytest.mark.slow
def test_a_widgets_change_after_a_slow_save_is_kept_and_so_is_a_note_that_no_cell_showed(lab):
    lab.local.hasten("variables/kernel.py", QUICK_SECONDS=0)
    notebook = lab.start().open()
    notebook.run("import comm; labels, numbers = [], (n for n in 'a')")
    button = notebook.run("_ = comm.create_comm(); _.on_msg(lambda _: labels.append(1)); print(_.comm_id)")
    lab.local.end_lease_in(1000)
    wait_until(lab.saves)
    notebook.run("", kind="comm_msg", comm_id=button, data={})
    lab.stop()

    assert lab.start().open().run("print(labels)", store_history=False) == "[1]"
    lab.stop()
    (notebook := lab.start().open()).run("pass")
    assert "Not restored: numbers" in notebook.note


@pytest.mark.slow
def test_a_scratch_pod_keeps_them_for_notebooks_on_other_disks_and_begins_no_queued_cell(lab):
    (data := lab.local.folder / "data").mkdir()
    (lab.home / "disk").symlink_to(data)
    disks = json.dumps([{"name": "data", "path": str(data), "read_only": False, "size": 2**30}])
    scratch = {"DEVPOD_WORKSPACE": "(scratch)", "DEVPOD_DISKS": disks}
    lab.start(**scratch).open().run("x = 1")
    notebook = lab.open("disk/b.ipynb")
    notebook.run(
        "try: x = 2; print('go', flush=True); __import__('time').sleep(600)\nexcept KeyboardInterrupt: pass",
        "started",
    )
    notebook.queue("x = 3")
    assert lab.stop() == "Variables: saved 1 of b.ipynb after interrupting its cell."
    assert lab.start(**scratch).open("disk/b.ipynb").run("print(x)") == "2"


@pytest.mark.slow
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


@pytest.mark.slow
def test_torch_numpy_pandas_sklearn_and_transformers_carry_on(pod):
    lab = Pod(pod, kernel_python())
    notebook = lab.start().open()
    notebook.run((CELLS / "libraries_before.txt").read_text())
    notebook.run("from_a_gpu = torch.ones(1001, dtype=torch.uint8)")
    lab.stop()
    # No GPU is at hand, so the save is made to say that one tensor was on one.
    layout = json.loads((file := lab.saves()[0] / "layout.json").read_text())
    next(block for block in layout["blocks"] if block[2] == 1001)[0] = "cuda:1"
    file.write_text(json.dumps(layout))
    notebook = lab.start().open()
    assert notebook.run("print(from_a_gpu.device, from_a_gpu.sum().item())") == "cpu 1001"
    notebook.run((CELLS / "libraries_after.txt").read_text())
    assert notebook.note.splitlines()[1:-1] == [
        "Not restored: mapped, bridged_file (it is mapped from a file).",
        "Not restored: batches (NotImplementedError: ('{} cannot be pickled', '_MultiProcessingDataLoaderIter')).",
        "Tensors are now on the CPU, since this kernel lacks the GPUs they were on: cuda:1.",
        "Restored without their autograd graph, as if detached: loss, history, last.",
        "Restored outside shared memory, until you call share_memory() again: hogwild.",
    ]
