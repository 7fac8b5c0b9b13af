"""Giving the GPU back early, and every other way to lose it."""

import os
import signal

import pytest

from tests.agent.gpu_kernels.site import NAME
from tests.agent.gpu_kernels.test_cells import SLEEP
from tests.agent.variables.pods import Pod
from tests.support import wait_until

SOON = 0.2
# A variable that cannot be saved keeps the kernel for as long as a test needs it.
PIN = "pin = (each for each in [1])\n"


def test_an_idle_kernel_gives_its_gpu_back_and_the_next_cell_carries_on(site):
    notebook = site.open(SOON)
    notebook.run("import json\nscores = [1, 2]\ndef total(): return sum(scores)")
    site.wait_for("released", "saved")
    assert site.jobs[0].wait() == 0

    assert notebook.ask("complete", "print(sco")["matches"] == ["scores"]
    assert notebook.ask("complete", "scores.app")["matches"] == ["append"]
    assert "Serialize" in notebook.ask("inspect", "json.dumps")["data"]["text/plain"]
    assert notebook.run("print(scores)", silent=True).reply["ename"] == "NoGpuKernel"
    assert len(site.jobs) == 1

    os.rename(site.pod.home / "a.ipynb", site.pod.home / "b.ipynb")
    cell = notebook.run("scores.append(4); print(total(), In[1][:11])")
    assert (cell.printed, cell.reply["execution_count"]) == ("7 import json", 2)
    assert "Restored 3 variables" in cell.shown

    site.wait_for("released", "saved")
    notebook.restart()
    assert notebook.run("print('scores' in dir())").printed == "False"


def test_a_kernel_keeps_its_gpu_while_anything_would_be_lost_and_says_why(site):
    notebook = site.open(SOON)
    notebook.run(f"{PIN}import asyncio, subprocess, threading, ipywidgets, concurrent.futures")
    site.wait_for("holding", "cannot save pin")
    assert any(
        "a.ipynb is idle, but keeps 1 × H100, since it cannot save pin" in each for each in site.notices()
    )

    work = {
        "the thread feeder is still": (
            "stop = threading.Event(); threading.Thread(target=lambda: stop.wait(), "
            "name='feeder', daemon=True).start()",
            "stop.set(); del stop",
        ),
        "the task poll is still": (
            "async def poll(): await asyncio.Event().wait()\ntask = asyncio.create_task(poll())",
            "task.cancel(); del task",
        ),
        "the program sleep": (
            "orphan = int(subprocess.check_output('sleep 600 >/dev/null & echo $!', shell=True))",
            "__import__('os').kill(orphan, 9)",
        ),
    }
    for reason, (begin, end) in work.items():
        notebook.run(begin)
        site.wait_for("holding", reason)
        notebook.run(end)

    (shown,) = notebook.run("slider = ipywidgets.IntSlider(); display(slider)").of("display_data")
    site.wait_for("holding", "its widgets would stop working (IntSlider)")
    update = {"method": "update", "state": {"value": 7}, "buffer_paths": []}
    comm = shown["data"]["application/vnd.jupyter.widget-view+json"]["model_id"]
    notebook.client.shell_channel.send(
        notebook.client.session.msg("comm_msg", {"comm_id": comm, "data": update})
    )
    assert notebook.run("print(slider.value)").printed == "7"

    # Neither a progress bar nor a pool with nothing to do keeps it.
    notebook.run(
        "ipywidgets.pool = concurrent.futures.ThreadPoolExecutor(); ipywidgets.pool.submit(int).result()"
    )
    notebook.run("display(ipywidgets.HBox([ipywidgets.FloatProgress()])); slider.close(); del slider, pin")
    site.wait_for("released", "saved")
    assert len(site.jobs) == 1
    assert not any("keeps 1 × H100" in each for each in site.notices())


def test_a_leases_end_and_a_kill_are_told(site):
    notebook = site.open()
    cell = notebook.run_until_it_prints(f"{PIN}x = 1\n{SLEEP}")
    site.jobs[0].stop("time_limit", "It reached its time limit.")
    assert notebook.finish(cell).reply["ename"] == "KeyboardInterrupt"
    assert "being stopped" in cell.stream("stderr")

    cell = notebook.run("import os; print(x, os.getpid()); x = 2")
    assert cell.stream("stderr") == (
        "The GPU kernel ended. It reached its time limit. Its variables were saved, except pin."
    )
    value, pid = cell.printed.split()
    assert value == "1"

    running, queued = notebook.run_until_it_prints(SLEEP), notebook.start("1")
    os.kill(int(pid), signal.SIGKILL)
    assert "killed by SIGKILL. What changed since" in notebook.finish(running).reply["evalue"]
    notebook.finish(queued)
    assert queued.reply["status"] == "aborted" or "Cells ran after that save" in queued.shown


@pytest.mark.slow
def test_with_variables_turned_off_the_gpu_is_kept(site):
    site.hub.variables = {}
    site.open(SOON).run("x = 1")
    site.wait_for("holding", "this pod does not keep variables")


@pytest.mark.slow
def test_one_notebooks_release_does_not_cost_another_its_variables(site):
    site.hub.variables = site.hub.variables | {"DEVPOD_VARIABLES_BYTES": str(3 * 2**20)}
    first = site.open(SOON)
    first.run("model = bytes(2**21)")
    site.wait_for("released", "saved")

    (file := site.pod.home / "b.ipynb").write_text('{"cells": []}')
    second = site.start_kernel(NAME, JPY_SESSION_NAME=str(file))
    second.run("model = bytes(2**21)")
    wait_until(lambda: any("the room of those of a.ipynb" in each for each in site.notices()), 120)
    second.run("del model")
    assert first.run("print(len(model))").printed == str(2**21)


def test_the_dev_pods_stop_saves_the_gpu_kernels_variables(site):
    pod = Pod(site.pod, "unused").start(**site.variables())
    assert NAME in pod.request("GET", "kernelspecs").json()["kernelspecs"]
    pod.open(kernel=NAME).run(f"x = 41\n{SLEEP}", until="started")
    assert "saved 2 of a.ipynb after interrupting its cell" in pod.stop()
    wait_until(lambda: site.jobs[0].process.poll() is not None)

    assert pod.start(**site.variables()).open(kernel=NAME).run("print(x + 1)") == "42"
