"""Runs a notebook from top to bottom, on the bundled Jupyter's Python.

    run-notebook.py NOTEBOOK PODS_JUPYTER_DATA

What the cells print goes to the job's log. The notebook with its outputs goes to the job's output folder, as it
runs and however it ends. The original is never written.
"""

# ruff: noqa: E402
import json
import os
import sys

given = json.loads(os.environ.pop("DEVPOD_SUPPLIED"))
os.environ.update(given["held_back"])
sys.path += given["path"]
sys.executable = given["python"]  # a kernel spec's `python` means this

import asyncio
import re
import signal
import tempfile
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import SYSTEM_JUPYTER_PATH
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

SAVE_SECONDS = 10
KERNEL_START_SECONDS = 300
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Runner(NotebookClient):
    """Runs the cells, and repeats their text in the log."""

    has_news = True
    cell_number = 0

    def process_message(self, msg, cell, cell_index):
        self.has_news, self.cell_number = True, cell_index + 1
        kind, content = msg["msg_type"], msg["content"]
        if kind == "stream":
            print(content["text"], end="", flush=True)
        elif kind == "execute_result" and "text/plain" in content["data"]:
            print(content["data"]["text/plain"], flush=True)
        elif kind == "error":
            print(COLOURS.sub("", "\n".join(content["traceback"])), flush=True)
        return super().process_message(msg, cell, cell_index)

    def save(self, target):
        self.has_news = False
        draft = target.with_name(f".{target.name}.new")
        draft.write_text(nbformat.v4.writes(self.nb) + "\n")
        draft.replace(target)

    async def keep_saving(self, target):
        while True:
            if self.has_news:
                try:
                    self.save(target)
                except OSError as error:
                    print(f"devpod: {target} cannot be written just now: {error.strerror}.", flush=True)
            await asyncio.sleep(SAVE_SECONDS)


def read(path):
    """The notebook without the outputs of earlier runs, which would pass for this one's after a failure."""
    try:
        notebook = nbformat.reads(path.read_text("utf-8-sig"), as_version=4)
        cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    except OSError as error:
        sys.exit(f"devpod: {path} cannot be read: {error.strerror}.")
    except (ValueError, AttributeError, TypeError, nbformat.ValidationError):
        sys.exit(
            f"devpod: {path} is not a notebook's JSON in UTF-8. Open it in JupyterLab, and save it again."
        )
    notebook.metadata.pop("widgets", None)
    for cell in cells:
        cell.update(outputs=[], execution_count=None)
        cell.metadata.pop("execution", None)
    return notebook


def kernel_of(notebook, pods_data):
    """The notebook's kernel, looked for where a dev pod's Jupyter looks."""
    specs = KernelSpecManager()
    folders = specs.kernel_dirs
    before_system = folders.index(f"{SYSTEM_JUPYTER_PATH[0]}/kernels")
    folders[before_system:before_system] = [f"{data}/kernels" for data in given["data"]]
    folders.append(f"{pods_data}/kernels")
    name = notebook.metadata.get("kernelspec", {}).get("name") or "python3"
    # A GPU kernel is the usual one, or one of the user's, in a job, and this is a job already.
    gpu_kernel = re.fullmatch(r"devpod-.+?-\d+(?:-in-(.+))?", name)
    name = (gpu_kernel[1] or "python3") if gpu_kernel else name.lower()
    if name not in (known := specs.find_kernel_specs()):
        sys.exit(
            f"devpod: the notebook asks for the kernel {name}, and this job has {', '.join(sorted(known))}. "
            "Choose one of those in JupyterLab, and save the notebook."
        )
    manager = AsyncKernelManager(kernel_name=name, kernel_spec_manager=specs)
    if manager.kernel_spec.language == "python":  # over TCP, ipykernel begins each log with a warning
        manager.transport, manager.ip = "ipc", f"{tempfile.mkdtemp(dir='/tmp')}/kernel"
    return manager


async def run(runner, target):
    def pass_stops_on(notebook):
        # nbclient would kill the kernel within seconds, and a cell may need the grace period for a checkpoint.
        stop = (os.kill, runner.km.provisioner.pid, signal.SIGTERM)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, *stop)

    runner.on_notebook_start = pass_stops_on
    saving = asyncio.create_task(runner.keep_saving(target))
    try:
        await runner.async_execute(cleanup_kc=True)
    except CellExecutionError as error:
        return f"Cell {runner.cell_number} raised {error.ename}."
    except DeadKernelError:
        return f"The kernel ended in cell {runner.cell_number}."
    finally:
        saving.cancel()
        runner.save(target)
    return None


def main(source, pods_data):
    notebook, rank = read(source), os.environ.get("NODE_RANK", "0")
    name = source.name if rank == "0" else f"{source.stem}.rank-{rank}{source.suffix}"
    target = Path(os.environ["DEVPOD_OUTPUT_DIR"], name)
    manager = kernel_of(notebook, pods_data)
    runner = Runner(notebook, manager, startup_timeout=KERNEL_START_SECONDS, coalesce_streams=True)
    failure = asyncio.run(run(runner, target))
    print(f"devpod: {failure or 'Every cell ran.'} The notebook with its outputs is {target}", flush=True)
    return 1 if failure else 0


sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
