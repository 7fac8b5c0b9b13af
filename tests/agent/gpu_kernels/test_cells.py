"""What a notebook can do, with and without its GPU."""

import socket

import pytest
import zmq

from tests.support import wait_until

SLEEP = "import time\nprint('began', flush=True)\nwhile True: time.sleep(0.01)"


def test_nothing_but_a_cell_takes_a_gpu_and_a_waiting_cell_can_be_interrupted(site):
    notebook = site.open()
    assert notebook.manager.kernel_spec.display_name == "Python · 1 × H100"
    assert (
        "-m" not in notebook.manager.kernel_spec.argv
    )  # or VS Code takes it for ipykernel's, and rewrites it
    assert notebook.ask("kernel_info")["language_info"]["name"] == "python"
    assert notebook.ask("complete", "whil")["matches"] == ["while"]
    assert notebook.ask("is_complete", "for x in y:")["status"] == "incomplete"
    assert notebook.ask("comm_info")["comms"] == {}
    assert notebook.run("from_the_editor = 1", store_history=False).reply["status"] == "ok"
    assert notebook.run("  \n").reply["status"] == "ok"
    shell = notebook.client.shell_channel.socket
    shell.send_multipart([b"not Jupyter's"])
    unsigned = notebook.client.session.serialize(
        notebook.client.session.msg("execute_request", {"code": "1"})
    )
    shell.send_multipart([unsigned[0], b"0" * 64, *unsigned[2:]])
    assert notebook.ask("history")["history"] == []
    assert not site.jobs

    site.hub.refusal = "Your quota is 0 GPUs."
    assert "did not start. Your quota is 0 GPUs." in notebook.run("1").reply["evalue"]

    site.hub.refusal, site.hub.is_down, site.hub.is_full = None, True, True
    first, second = notebook.start("1"), notebook.start("2")
    notebook.until(lambda: "The hub is not answering" in first.shown)
    site.hub.is_down = False
    notebook.until(
        lambda: "Waiting for 1 × H100. Position 3 in the queue. Estimated start: in " in first.shown
    )
    site.wait_for("waiting", "Position 3")
    assert (site.pod.root / "run/marks/kernel").stat().st_mtime
    notebook.manager.interrupt_kernel()
    assert notebook.finish(first).reply["ename"] == "KeyboardInterrupt"
    assert notebook.finish(second).reply["status"] == "aborted"
    wait_until(lambda: site.jobs[0].fields["state"] == "cancelled")

    site.hub.is_full = False
    cell = notebook.run("print(from_the_editor)")
    assert (cell.printed, cell.reply["execution_count"]) == ("1", 1)
    assert cell.of("clear_output")


def test_a_running_kernel_is_an_ordinary_one_and_needs_no_hub(site):
    notebook = site.open(HF_TOKEN="from-a-dotenv", DEVPOD_JOB_ID="not-passed-on")
    assert (
        notebook.run("import os; print(os.environ['DEVPOD_JOB_ID'], os.getcwd())").printed
        == f"j0 {site.pod.home}"
    )
    assert notebook.run("print(os.environ['HF_TOKEN'])").printed == "from-a-dotenv"
    assert "from-a-dotenv" not in str(site.jobs[0].request)
    site.hub.is_down = True

    cell = notebook.start("print(input('Name? ') * 2)", allow_stdin=True)
    assert notebook.client.get_stdin_msg(timeout=120)["content"]["prompt"] == "Name? "
    notebook.client.input("é")
    assert notebook.finish(cell).printed == "éé"

    cell = notebook.run_until_it_prints(SLEEP)
    wait_until(lambda: (site.hub.job_pod.root / "run/marks/kernel").stat().st_mtime)
    notebook.manager.interrupt_kernel()
    assert notebook.finish(cell).reply["ename"] == "KeyboardInterrupt"

    large = notebook.run(
        "from IPython.display import Image; display(Image(b'\\x89PNG' * 2**21, format='png'))"
    )
    assert len(large.of("display_data")[0]["data"]["image/png"]) > 2**23
    assert notebook.run("print('SECRET' in str(os.environ.keys()))").printed == "False"

    port = site.jobs[0].request["holder_port"]
    socket.create_connection(("127.0.0.1", port)).close()  # as the job's wrapper does
    with zmq.Context() as context, context.socket(zmq.DEALER) as keyless:
        keyless.linger = 0
        with keyless.get_monitor_socket(zmq.EVENT_DISCONNECTED) as events:
            keyless.connect(f"tcp://127.0.0.1:{port}")
            keyless.send_multipart([b"ended", b"{}"])
            assert events.poll(120_000)
    assert notebook.run("kept = 1").reply["status"] == "ok"

    notebook.restart()
    cell = notebook.run("import os; print('kept' in dir(), os.environ['DEVPOD_JOB_ID'])")
    assert (cell.printed, cell.reply["execution_count"]) == ("False j0", 1)

    notebook.manager.shutdown_kernel()
    assert site.jobs[0].wait() == 0
    assert not site.status()


@pytest.mark.slow
def test_a_killed_relay_saves_and_gives_the_gpu_back(site):
    notebook = site.open()
    notebook.run("x = 1")
    notebook.manager.shutdown_kernel(now=True)
    assert site.jobs[0].wait() == 0
    assert list(site.pod.home.glob(".local/share/devpod-variables/*/[0-9]*"))
