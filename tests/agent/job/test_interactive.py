"""When a GPU kernel or a shell ends itself."""

import pytest

from devpod_spawner.agent.job.interactive import Holder, settle_workdir

ANSWERS = {"+": None, "r": ConnectionRefusedError(), ".": TimeoutError()}


@pytest.mark.parametrize(
    ("seconds", "is_a_program", "ends_at"),
    [
        ("+" * 200, True, None),
        ("+" + "r" * 20, True, 6),
        ("+rrrr" * 40, True, None),
        ("r" * 60 + "+" * 100, True, None),  # until its NetworkPolicy is in force
        ("+" + "r" * 60 + "+" * 100, False, None),  # a sidecar that starts again
        ("+" + "." * 100 + "+" + "." * 100, True, None),
        ("+" + "." * 200, False, 120),
        ("r" * 200, True, 120),
    ],
)
def test_it_ends_once_its_holder_has_gone_but_not_at_a_hiccup(seconds, is_a_program, ends_at):
    holder = Holder(0, is_a_program=is_a_program)
    assert (
        next((at for at, each in enumerate(seconds) if holder.why_gone(ANSWERS[each], at)), None) == ends_at
    )


def test_only_an_interactive_job_starts_at_home_when_it_lacks_its_folder(tmp_path):
    def settled(folder, **more):
        settle_workdir(environment := {"HOME": "/home", "DEVPOD_WORKDIR": str(folder), **more})
        return environment["DEVPOD_WORKDIR"]

    assert settled(tmp_path, DEVPOD_INTERACTIVE="kernel") == str(tmp_path)
    assert settled(tmp_path / "gone", DEVPOD_INTERACTIVE="kernel") == "/home"
    assert settled(tmp_path / "gone") == str(tmp_path / "gone")
