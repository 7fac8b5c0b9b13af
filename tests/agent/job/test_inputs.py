"""A job's variables, its scripts and its results.json, as the wrapper reads them."""

import json

import pytest

from devpod_spawner.agent.job.report import read_results


def test_held_back_variables_build_on_the_images_and_on_one_another(pod):
    (pod.home / "bin").mkdir()
    (pod.home / "bin/tool").write_text(
        '#!/bin/sh\nprintf "%s\\n" "$A" "$LIBRARY_PATH" "$DATA_PATH"; env | grep _SET_\n'
    )
    (pod.home / "bin/tool").chmod(0o755)
    typed = {
        "PATH": "~/bin:$PATH",
        "A": "${B}/a",
        "B": "$HOME/b",
        "LIBRARY_PATH": "/x:$LIBRARY_PATH",
        "DATA_PATH": "zip::p$ss",
    }
    job = pod.job("tool", env={f"DEVPOD_SET_{name}": value for name, value in typed.items()})
    assert job.stdout.splitlines() == [f"{pod.home}/b/a", "/x", "zip::p$ss"]


@pytest.mark.parametrize(
    ("command", "content", "said"),
    [
        (["./run.sh"], b"#!/bin/sh\r\ntouch ran\r\n", "Windows line endings"),
        (["bash", "run.sh"], b"touch ran\r\n", "Windows line endings"),
        (["./run.sh"], b"\xef\xbb\xbf#!/bin/sh\ntouch ran\n", "byte-order mark"),
        (["./run.sh"], b"#!/opt/homebrew/bin/bash\ntouch ran\n", "interpreter on its first line"),
    ],
)
def test_a_script_that_linux_would_misread_fails_with_the_cause(pod, command, content, said):
    (pod.home / "run.sh").write_bytes(content)
    (pod.home / "run.sh").chmod(0o755)
    assert pod.job(*command).returncode == 126
    assert said in pod.report()["message"]
    assert not list(pod.home.glob("ran*"))


@pytest.mark.parametrize(
    ("content", "results", "said"),
    [
        (b'\xef\xbb\xbf{"loss": 0.5, "done": true}\r\n', {"loss": 0.5, "done": True}, None),
        (b'{"loss": NaN, "top": -1e999, "acc": 1}', {"loss": "NaN", "top": "-Infinity", "acc": 1}, None),
        (b'{"eval": {"loss": 1}}', {"eval.loss": 1}, None),
        (json.dumps({"curve": [0.1] * 9000, "acc": 1}).encode(), {"acc": 1}, "leaves out 'curve'"),
        (json.dumps({"note": "日" * 663, "acc": 1}).encode(), {"acc": 1}, "leaves out 'note'"),
        (b'{"a": "\\ud800", "b": "\\u0000", "acc": 1}', {"acc": 1}, "leaves out 'a', 'b'"),
        (b'{"note": "caf\xe9"}', None, "not UTF-8"),
        ('{"acc": 1}'.encode("utf-16"), None, "not UTF-8"),
        (b"{'acc': 1}", None, "not valid JSON"),
        (b"[1]", None, "must be a JSON object"),
    ],
    ids=["marked", "nan", "nested", "list", "long", "no text", "latin", "utf-16", "repr", "array"],
)
def test_good_results_are_kept_beside_a_bad_one(tmp_path, content, results, said):
    (tmp_path / "results.json").write_bytes(content)
    notes = []
    assert read_results(tmp_path / "results.json", notes.append) == results
    assert [said in note for note in notes] == ([True] if said else [])
