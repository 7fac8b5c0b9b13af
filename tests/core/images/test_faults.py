from datetime import timedelta

import pytest

from devpod_spawner.core.manifests.sidecar import under_agent
from devpod_spawner.core.pods.diagnosis import diagnose_start, explain_ending
from tests.core.pods.test_diagnosis import exited, pod, waiting
from tests.core.values import NOON


def ended(code, message="", seconds=0, reason="Error", **container):
    times = {"startedAt": NOON.isoformat(), "finishedAt": (NOON + timedelta(seconds=seconds)).isoformat()}
    made = pod(state=exited(code, message=message, reason=reason, **times), phase="Failed")
    made["spec"]["containers"][0] |= {"args": under_agent("job", ["true"]), **container}
    return made


@pytest.mark.parametrize(
    ("failed", "why"),
    [
        (
            waiting("ErrImagePull", "no match for platform in manifest: not found"),
            "not built for the processor",
        ),
        (ended(255, "exec /usr/bin/sh: exec format error"), "not built for the processor"),
        (waiting("RunContainerError", 'exec: "sh": executable file not found in $PATH'), "has no shell"),
        (ended(127, "[FATAL tini (7)] exec sh failed: No such file or directory"), "has no shell"),
        (
            ended(128, 'exec: "/root/go.sh": stat /root/go.sh: permission denied', reason="StartError"),
            "expects root",
        ),
        (ended(2, "python: can't open file '/workspace/sh'"), "`entrypoint: false`"),
        (ended(2, "vllm: error: unrecognized arguments: sh -c", seconds=25), "unrecognized arguments"),
        (ended(0), "ended (code 0) without running the command"),
    ],
)
def test_an_image_that_never_reaches_the_launcher_is_explained(failed, why):
    refusal = diagnose_start(failed, [], [], NOON)
    assert refusal.reason == "cannot_start"
    assert "torch:9" in refusal.message
    assert why in refusal.message


@pytest.mark.parametrize(
    ("over", "reason"),
    [
        (ended(0, '{"at": 1}'), "completed"),
        (ended(0, seconds=10), "completed"),
        (ended(1, '{"message": "exec format error"}'), "exit_code"),
        (ended(1, 'File "/opt/devpod/agent/__main__.py"'), "exit_code"),
        (ended(137), "exit_code"),
        (ended(1, "late", seconds=600), "exit_code"),
        (ended(1, command=["sh"]), "exit_code"),
    ],
)
def test_other_endings_are_not_blamed_on_the_image(over, reason):
    assert explain_ending(over).reason == reason
