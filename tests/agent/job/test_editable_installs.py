"""A job with a snapshot imports that, though its Python has the live folder installed editable."""

import json
import sys

import pytest

from tests.agent.job.building import run_in_project, uv

PYPROJECT = (
    b'[project]\nname = "my-lab"\nversion = "1"\n'
    b'[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
)
# As setuptools writes one for a project with no src folder.
FINDER = """import importlib.util, sys
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "my_lab" else None
sys.meta_path.append(Finder)
"""
SHOW = (
    "python -c 'import my_lab.model as m, my_lab.generated as g, sitecustomize as s; print(m.OF, g.OF, s.OF)'"
)


@pytest.mark.parametrize(("kind", "inside"), [("path", ""), ("finder", ""), ("egg-link", "libs/lab/")])
def test_it_imports_the_snapshot_and_only_what_that_lacks_from_the_folder(pod, kind, inside):
    live, venv = pod.home / "my project" / inside, pod.home / "my project" / ".venv"
    files = {
        "pyproject.toml": PYPROJECT,
        "src/my_lab/__init__.py": b"",
        "src/my_lab/model.py": b"OF = 'snapshot'",
    }
    edited = {f"src/my_lab/{name}.py": b"OF = 'live'" for name in ("model", "generated")}
    for name, text in (files | edited).items():
        (live / name).parent.mkdir(parents=True, exist_ok=True)
        (live / name).write_bytes(text)
    uv("venv", "--python", sys.executable, venv)
    site = next(venv.glob("lib/*/site-packages"))
    if kind == "egg-link":
        (site / "my-lab.egg-link").write_text(f"{live}/src\n../")
        (site / "easy-install.pth").write_text(f"{live}/src\n")
    else:
        uv("pip", "install", "--offline", "--python", venv, "--editable", live)
    if kind == "finder":
        (site / "__editable___finder.py").write_text(FINDER.format(file=f"{live}/src/my_lab/__init__.py"))
        (site / "my_lab.pth").write_text("import __editable___finder\n")
    (own := pod.home / "own").mkdir()
    (own / "sitecustomize.py").write_text("OF = 'theirs'")
    pod.environment |= {"DEVPOD_PYTHON_ENV": json.dumps({"folder": str(venv)}), "PYTHONPATH": str(own)}

    job = run_in_project(pod, SHOW, {inside + name: text for name, text in files.items()})
    assert job.stdout.splitlines()[-1] == "snapshot live theirs", job.stdout
    if kind == "path":
        another = files | {"pyproject.toml": PYPROJECT.replace(b"my-lab", b"my-lab-two")}
        assert run_in_project(pod, SHOW, another).stdout.splitlines()[-1] == "live live theirs"
