"""The outputs are abridged: torchrun's from a run of PyTorch 2.13, the others from their sources."""

import pytest

from devpod_spawner.core.jobs.logs import Tail, find_cause, only_lost_a_peer
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.record import JobStatus
from tests.core.jobs.values import NOON

ERROR = "ValueError: the batch is empty"
OWN = f"""\
Traceback (most recent call last):
  File "train.py", line 5, in <module>
    raise ValueError("the batch is empty")
{ERROR}
"""
ECHO = """\
[rank0]: Traceback (most recent call last):
[rank0]:   File "train.py", line 6, in <module>
[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [127.0.0.1]:23732.
"""
TORCHRUN = """\
W0102 11:59:14.849000 2028 site-packages/torch/distributed/elastic/multiprocessing/api.py:1028] Sending process 2034
Traceback (most recent call last):
  File "site-packages/torch/distributed/launcher/api.py", line 383, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
Failures:
[1]:
  traceback : Signal 15 (SIGTERM) received by PID 2034
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  rank      : 1 (local_rank: 1)
  traceback : {}
============================================================
"""
REPORT = TORCHRUN.format("To enable traceback see: https://pytorch.org/docs/stable/elastic/errors.html")
ACCELERATE = """
The above exception was the direct cause of the following exception:

Traceback (most recent call last):
  File "site-packages/accelerate/commands/launch.py", line 1049, in _run_subprocess
subprocess.CalledProcessError: Command '['python', 'train.py']' returned non-zero exit status 1.
"""
DEEPSPEED = "[2027-01-02 12:00:00,000] [INFO] [launch.py:335:sigkill_handler] Killing subprocess 7\n"


def of_rank_1(text):
    return "".join(f"[rank1]: {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "output",
    [
        OWN,
        OWN + REPORT,
        of_rank_1(OWN) + ECHO * 20 + REPORT,
        ECHO + of_rank_1(OWN) + "step\n" * 50 + REPORT,
        ECHO + TORCHRUN.format(OWN.replace("\n", "\n  ")),
        OWN + ACCELERATE,
        of_rank_1(OWN) + ECHO + DEEPSPEED,
    ],
    ids=["plain", "before the group", "echoes", "others go on", "hidden output", "accelerate", "deepspeed"],
)
def test_the_summary_ends_with_the_users_error(output):
    cause = find_cause(f"step 1\n{output}".splitlines())
    assert cause.error == ERROR
    assert cause.lines[-1].endswith(ERROR)
    assert "step 1" in cause.lines
    assert not any("peer" in line or "launch" in line for line in cause.lines)


def test_a_rank_that_a_signal_killed_is_told_by_torchruns_report():
    crash = "Signal 11 (SIGSEGV) received by PID 2035"
    cause = find_cause(f"step 1\n{ECHO}{TORCHRUN.format(crash)}".splitlines())
    assert (cause.lines, cause.error) == (["step 1", crash], crash)


def test_an_error_that_was_caught_long_before_is_not_the_cause():
    cause = find_cause((OWN + "step\n" * 50 + "no such file\n" + REPORT).splitlines())
    assert (cause.lines[-1], cause.error) == ("no such file", None)


def test_a_node_with_the_real_error_is_no_echo_though_its_other_ranks_are():
    assert only_lost_a_peer(ECHO + REPORT)
    assert not only_lost_a_peer(of_rank_1(OWN) + ECHO + REPORT)


def test_the_jobs_message_and_its_attempts_name_the_error():
    outcome = Outcome("failed", "exit_code", "It exited with code 1.", 1, 0)
    status = JobStatus().launched(1, NOON).concluded(outcome, {0: Tail(9999, (OWN + REPORT).encode())}, NOON)
    assert (
        status.message
        == status.failed_launches[0].message
        == f"It exited with code 1. Its last error: {ERROR}"
    )
