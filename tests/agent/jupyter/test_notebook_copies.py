"""The copies of notebooks that were sent as jobs."""

import importlib
import os
from pathlib import Path

ETC = Path(__file__).parents[3] / "images/sshd/payload/etc/jupyter"


def test_those_that_were_last_sent_long_ago_are_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("DEVPOD_SNAPSHOTS", str(tmp_path / "snapshots"))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.syspath_prepend(ETC)
    actions = importlib.import_module("devpod_jupyter.actions")

    def send(title):
        (notebook := tmp_path / "a.ipynb").write_text(f'{{"cells": [], "metadata": {{"title": "{title}"}}}}')
        return actions._frozen(notebook)

    old, again, recent = map(send, ("old", "again", "recent"))
    for copy in (old, again):
        os.utime(copy.parent, (0, 0))
    assert send("again") == again
    assert set(tmp_path.glob("notebooks/*/*")) == {again, recent}
