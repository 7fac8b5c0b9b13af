"""devpodctl top, in a pipe and on a terminal."""

import os
import re
import signal

from devpod_spawner.core.api.results.usage import Use
from tests.client.scripted import DEVPODCTL, NOON, ctl, in_turn, made, refusal
from tests.client.terminal import on_terminal


def use(**changes):
    usual = {"kind": "pod", "name": "default", "gpu_type": "h100", "gpus": 2, "nodes": 1, "started_at": NOON}
    usual |= {"activity": "active", "detail": "The GPU is busy.", "gpu_percent": 87.4, "cpu_cores": 3.21}
    usual |= {"gpu_memory_bytes": 40 << 30, "gpu_memory_gb": 160}
    usual |= {"history": [0, None, 100], "history_step_seconds": 300, "history_until": NOON}
    return made(Use, **usual | changes)


def test_a_pipe_gets_one_table_in_which_unknown_is_not_zero(signed_in):
    blind = {"activity": "unknown", "detail": "No driver.", "history": [], "cpu_cores": None}
    blind |= {"gpu_percent": None, "gpu_memory_bytes": None}
    signed_in.routes["GET top"] = [use(), use(kind="job", name="j1", nodes=2, **blind)]
    assert [re.split(r"  +", line) for line in ctl("top").stdout.splitlines()[1:]] == [
        ["default", "pod", "h100:2", "87%", "40.0/160 GiB", "3.2", "active", "▁·█ 15m"],
        ["j1", "job", "2 × h100:2", "?", "?", "unknown", "No driver."],
    ]
    assert len(signed_in.seen("GET top")) == 1


def test_a_terminal_follows_changes_through_an_outage_until_the_login_ends(signed_in):
    crowd = [use(name=f"p{number}", gpu_percent=12) for number in range(40)]
    ended = refusal(403, "not_signed_in", "Sign in.")
    signed_in.routes["GET top"] = in_turn([use()], refusal(500, "broken", "It broke."), crowd, ended)
    code, screen = on_terminal([DEVPODCTL, "top", "--every", "1"])
    assert re.search(r"(?s)87%.*87%.*Out of date.*It broke.*12%.*For all 40", screen)
    assert "p39" not in screen
    assert code == 1


def test_ctrl_c_ends_it_cleanly_and_gives_the_cursor_back(signed_in, home):
    def interrupt(request):
        os.kill(int((home / "pid").read_text()), signal.SIGINT)
        return []

    signed_in.routes["GET top"] = lambda request: interrupt(request) if signed_in.requests[1:] else []
    code, screen = on_terminal(["sh", "-c", f"echo $$ >pid; exec {DEVPODCTL} top --every 1"])
    assert code == 0
    assert "Nothing of yours is running" in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")
