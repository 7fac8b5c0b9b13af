"""`devpodctl shell` in a dev pod that has no GPU. tests/lab/queue/test_interactive.py has the ways that it ends."""

import json

from tests.agent.remote import Terminal
from tests.support.jobs import finished


def test_a_shell_borrows_gpus_in_the_current_folder_and_gives_them_back(user):
    user.up("cpu")
    offer = json.loads(user.ssh("printenv DEVPOD_KERNELS").stdout)
    assert {"name": "devpod-h100-2", "gpu": "h100:2", "title": "2 × H100"} in offer["kernels"]
    with Terminal(user) as terminal:
        terminal.type("mkdir 'my work' && cd 'my work' && devpodctl shell --gpu h100:2; echo left=$?\n")
        terminal.expect(r"Shell \w+ has .*until you exit")
        terminal.expect(r"GPU shell \w+")
        terminal.type('echo "$DEVPOD_GPUS in $PWD" | tee note\n')
        terminal.expect(r"2 in /.*/my work")

        [shell] = user.api.get("jobs", params={"interactive": True}).json()
        assert (shell["interactive"], shell["pod"], shell["time_limit_seconds"]) == (
            "shell",
            "default",
            8 * 3600,
        )
        assert user.api.get("jobs").json() == []
        assert "shell" in user.ctl("top").stdout

        terminal.type("sleep 1000 & exit 7\n")
        terminal.expect("left=7")
    assert finished(user, shell["id"])["state"] == "succeeded"
    assert user.ssh("cut -c1 'my work/note'; ls /outputs").stdout == "2\n"
