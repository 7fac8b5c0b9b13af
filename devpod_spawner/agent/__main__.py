"""The one entry point of everything that runs in a pod.

`sidecar`, `files`, `shared`, `copy`, `grant` and `stage` run in the sshd image. The others run on the Python of
the user's image, so they use the standard library alone, and a GPU kernel's two also its pyzmq.
Each command imports only what it needs.
"""

import os
import signal
import sys

from devpod_spawner.agent.common.report import CANNOT_START, STOP_SIGNALS, CannotStart, explain_exit, log


def run(arguments: list[str]) -> int:
    match arguments:
        case ["sidecar"]:
            _hold_stop_signals()
            from devpod_spawner.agent.sidecar.install import install, install_host_key

            # The user's container is waiting for this, so it comes before the slow imports.
            install_host_key()
            install()
            from devpod_spawner.agent.sidecar.main import run_sidecar

            return run_sidecar()
        case ["files"]:
            _hold_stop_signals()
            from devpod_spawner.agent.storage.files_server import run_files_server

            return run_files_server()
        case ["stage"]:
            from devpod_spawner.agent.storage.staging import stage_all

            return stage_all()
        case ["shared"]:
            from devpod_spawner.agent.storage.shared_folders import prepare_all

            prepare_all(os.environ)
            return 0
        case ["copy"]:
            from devpod_spawner.agent.storage.disk_copy import run_copy

            return run_copy(os.environ)
        case ["launch", *command] if command:
            from devpod_spawner.agent.init.main import launch

            return launch(command)
        case ["job", *command] if command:
            from devpod_spawner.agent.job.main import run_job

            return run_job(command)
        case ["slurm", *command] if command:
            from devpod_spawner.agent.slurm.node import run_node

            return run_node(command)
        case ["step"]:
            from devpod_spawner.agent.slurm.step import run_step

            return run_step()
        case ["grant", "escalation" | "no-escalation" as afterwards, *names]:
            from devpod_spawner.agent.init.capabilities import grant

            return grant(names, escalation=afterwards == "escalation")
        case ["shell"]:
            from devpod_spawner.agent.job.interactive import hold_shell

            return hold_shell()
        case ["kernel-relay", name, connection_file, *_]:  # `jupyter console` adds to a kernel's arguments
            from devpod_spawner.agent.gpu_kernels.main import run_relay

            return run_relay(name, connection_file)
        case ["kernel-host", port, *kernel] if kernel:
            from devpod_spawner.agent.gpu_kernels.main import run_host

            return run_host(int(port), kernel)
        case ["gpus"]:
            from devpod_spawner.agent.probe.gpu_reader import serve_readings

            return serve_readings()
        case ["doctor", *part]:
            from devpod_spawner.agent.probe.doctor import run_probe

            return run_probe(part)
        case ["sync", *rest]:
            from devpod_spawner.agent.sync.main import run_sync

            return run_sync(rest)
        case ["notebook", *rest]:
            from devpod_spawner.agent.job.notebook import run_notebook

            return run_notebook(rest)
        case ["build", archive]:
            from devpod_spawner.agent.job.python_env.build import build_once

            return build_once(archive)
        case ["banner"]:
            from devpod_spawner.agent.init.banner import print_banner

            print_banner()
            return 0
    log(
        "usage: devpod-agent sidecar | files | copy | stage | shared | launch COMMAND... | job COMMAND... "
        "| slurm COMMAND... | step "
        "| shell | gpus | doctor PART | sync … | notebook FILE | build ARCHIVE | banner "
        "| kernel-relay … | kernel-host …"
    )
    return 2


def _hold_stop_signals() -> None:
    """A container's first process loses a signal that comes before it is ready for one."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


if __name__ == "__main__":
    try:
        sys.exit(run(sys.argv[1:]))
    except CannotStart as error:
        explain_exit(str(error))
        sys.exit(CANNOT_START)
