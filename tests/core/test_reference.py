import re
import runpy

from traitlets.config import Config

from sandbox.layout import REPO

SCRIPT = runpy.run_path(str(REPO / "scripts/settings_reference.py"))
PAGE = SCRIPT["PAGE"].read_text(encoding="utf-8")


def test_the_page_is_current():
    assert SCRIPT["render"]() == PAGE, "Run: python scripts/settings_reference.py"


def test_its_example_is_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    c = Config()
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {"c": c})
    assert list(c.JupyterHub.tornado_settings["devpod"].settings.disks) == ["workspace", "data", "outputs"]
