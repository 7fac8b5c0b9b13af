import os
import time

from devpod_spawner.agent.job.edited_code import edited_since


def test_only_code_that_changed_after_the_submit_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    submitted_at = time.time() - 600

    def write(name, *, since_submit):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        os.utime(name, (submitted_at + since_submit,) * 2)

    write("train.py", since_submit=-5)
    for name in ("notes.ipynb", "loss.csv", "wandb/run/config.yaml", ".venv/lib/x.py"):
        write(name, since_submit=5)
    assert edited_since(submitted_at, ["python", "train.py"]) is None
    write("model/layers.py", since_submit=5)
    assert edited_since(submitted_at, ["python", "train.py"]) == "model/layers.py"
    assert edited_since(submitted_at, ["sh", "-c", "papermill notes.ipynb"]) == "notes.ipynb and 1 more"


def test_the_job_says_so_in_its_log_and_its_report(pod):
    (pod.home / "train.sh").write_text("echo trained")
    result = pod.job("sh", "train.sh", env={"DEVPOD_SUBMITTED_AT": str(time.time() - 60)})
    assert "train.sh changed after this job was submitted" in result.stdout
    assert pod.report()["edited"] == "train.sh"
