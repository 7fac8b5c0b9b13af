"""A real PyTorch trainer, with a DataLoader's workers, saves when its pod or its job is stopped."""

import json
from contextlib import chdir

import pytest

from tests.support import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

TRAINER = """
import os, pathlib, signal, sys, time, torch
from torch.utils.data import DataLoader

def train(rank, folder, seconds):
    signals = []
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
    batches = iter(DataLoader(range(10**7), num_workers=2, multiprocessing_context="fork"))
    next(batches), next(batches)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{rank}.started").touch()
    while not signals:
        time.sleep(0.1)
    time.sleep(0 if rank else seconds)
    torch.save([next(batches) for _ in range(10)], folder / f"{rank}.pt")
    (folder / f"{rank}.saved").write_text(f"signals={len(signals)} ")
    sys.exit(143)

if __name__ == "__main__":
    arguments = pathlib.Path(sys.argv[1]), float(sys.argv[2])
    if "--spawn" in sys.argv:
        torch.multiprocessing.spawn(train, arguments, nprocs=2)
    train(int(os.environ.get("LOCAL_RANK", 0)), *arguments)
"""


@pytest.fixture(scope="module")
def researcher(new_user):
    user = new_user()
    user.up(name="desk")
    user.ssh("cat >train.py", input=TRAINER, host="devpod-desk")
    yield user
    user.clean_up()


def read(researcher, command):
    return researcher.ssh(command, host="devpod-desk", check=False).stdout.split()


@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        ("tmux new -d 'python train.py {} 3'", 1),
        ("nohup python train.py {} 3 --spawn >/dev/null 2>&1 &", 2),
    ],
    ids=["tmux", "spawn"],
)
def test_a_trainer_in_a_pod_saves_at_down(researcher, command, ranks):
    folder = f"pod-{ranks}"
    researcher.up()
    researcher.ssh(command.format(folder))
    wait_until(lambda: len(read(researcher, f"ls {folder}")) == ranks, 300, "the ranks to start")
    researcher.down()
    assert read(researcher, f"cat {folder}/*.saved") == ["signals=1"] * ranks


@pytest.mark.parametrize(("launcher", "seconds"), [("torchrun", 3), ("accelerate", 3), ("deepspeed", 33)])
def test_a_jobs_ranks_save_at_a_cancel_however_long_their_launcher_would_wait(researcher, launcher, seconds):
    options = ("--detach", "--json", "--no-snapshot", "--launcher", launcher, "--nproc-per-node", "2")
    with chdir(researcher.home):
        job = json.loads(researcher.ctl("run", *options, "--", "train.py", launcher, str(seconds)).stdout)
    wait_until(lambda: len(read(researcher, f"ls {launcher}")) == 2, 300, "the ranks to start")
    researcher.ctl("cancel", job["id"])
    assert read(researcher, f"cat {launcher}/*.saved") == ["signals=1"] * 2
