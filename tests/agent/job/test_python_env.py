"""Jobs' environments, built by the real uv from a real index. A small venv stands for the image's Python."""

import json
import os
import sys
import time
from functools import partial

import pytest
from uv import find_uv_bin

from devpod_spawner.agent.job.python_env.indexes import pips_settings
from devpod_spawner.agent.job.python_env.store import MOST_KEPT, Store
from tests.agent.job.building import run_in_project, serve_uv, uv
from tests.agent.storage.tars import contents
from tests.support.package_index import package_index

PROJECT = (
    '[project]\nname = "lab"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["torch", "tool"]\n'
)


@pytest.fixture
def index(tmp_path):
    with package_index(tmp_path / "index") as served:
        served.add("tool", "1.0", "torch>=2")
        served.add("torch", "2.9", "cudnn")
        served.add("cudnn", "9")
        yield served


@pytest.fixture
def run(empty_pod, index, tmp_path):
    """Runs a script as a job, on an image whose torch is on no index."""
    pod, image = empty_pod, empty_pod.folder / "image"
    uv("venv", "--python", sys.executable, image)
    own = type(index)(tmp_path / "own")
    uv("pip", "install", "--python", image, own.add("torch", "2.5+lab"), own.add("numpy", "1.0"))
    serve_uv(pod)
    pod.environment |= {"PATH": f"{image}/bin:/usr/bin:/bin", "PIP_INDEX_URL": index.url}
    start = partial(run_in_project, pod)
    start.pod, start.image = pod, image
    return start


def test_it_is_built_once_on_the_images_packages_and_no_job_changes_it(run, index):
    index.add("numpy", "2.0")
    extra, before = index.add("extra", "1"), contents(run.image)
    files = {"requirements.txt": "tool\r\nnumpy>=2\r\n".encode("utf-16")}
    script = f"tool; torch; numpy; {find_uv_bin()} -q pip install {extra}; extra"
    first = run(script, files, file="requirements.txt")
    assert first.stdout.endswith("tool 1.0\ntorch 2.5+lab\nnumpy 2.0\nextra 1\n"), first.stdout
    assert not any("torch-2.9" in path for path in index.requests)
    assert {name: data for name, data in contents(run.image).items() if "pycache" not in name} == before

    index.requests.clear()
    script = (
        "python -c 'import importlib.metadata as m; print(m.files(\"torch\") > [])'; command -v extra || tool"
    )
    assert (run(script, files, file="requirements.txt").stdout, index.requests) == ("True\ntool 1.0\n", [])

    uv("pip", "install", "--python", run.image, "--no-deps", index.add("torch", "1.0"))
    assert run("torch", files, file="requirements.txt").stdout.endswith("torch 2.9\n")


def test_a_project_that_the_image_satisfies_asks_no_index_and_is_importable(run, index):
    project = PROJECT.replace('"tool"', '"numpy<2"').replace('version = "1"', 'dynamic = ["version"]')
    project += '[project.scripts]\ntrain = "lab:main"\n[build-system]\nrequires = ["hatchling"]\n'
    module = b"import importlib.metadata as m; m.version('lab'); from torch import main"
    files = {"pyproject.toml": project.encode("utf-8-sig"), "src/lab.py": module}
    job = run("train", files, file="pyproject.toml")
    assert (job.stdout.splitlines()[-1], index.requests) == ("torch 2.5+lab", []), job.stdout


def test_a_command_may_install_for_the_user_as_it_can_on_the_image(run):
    uv("venv", "--allow-existing", "--system-site-packages", "--python", sys.executable, run.image)
    run.pod.environment["PYTHONUSERBASE"] = str(run.pod.home / "user")
    script = "tool; python -c 'import site; print(site.ENABLE_USER_SITE)'"
    job = run(script, {"requirements.txt": b"tool"}, file="requirements.txt")
    assert job.stdout.endswith("tool 1.0\nTrue\n"), job.stdout


def test_a_package_named_src_hides_no_other(run):
    files = {"requirements.txt": b"numpy", "setup.py": b"", "src/__init__.py": b"", "src/numpy.py": b""}
    job = run("cd /; python -c 'import src, numpy; numpy.main()'", files, file="requirements.txt")
    assert job.stdout.splitlines()[-1] == "numpy 1.0", job.stdout


def test_a_project_that_the_setup_installed_comes_with_what_its_build_made(run):
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    files = {"pyproject.toml": (PROJECT + backend).encode(), "src/lab/__init__.py": b""}
    setup = "echo 'print(1)' >src/lab/compiled.py; uv pip install .; rm src/lab/compiled.py"
    job = run("python -m lab.compiled", files, setup=setup, needs_code=True)
    assert job.stdout.splitlines()[-1] == "1", job.stdout


def test_a_lock_file_decides_all_versions_but_that_of_the_images_torch(run, index, tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    uv("lock", "--python", sys.executable, "--default-index", index.url, cwd=tmp_path)
    index.add("tool", "2.0")
    index.requests.clear()
    files = {name: (tmp_path / name).read_bytes() for name in ("pyproject.toml", "uv.lock")}
    files[".python-version"] = b"3.99"  # the laptop's, which the image lacks
    job = run(f"torch; {find_uv_bin()} run --quiet tool", files, file="uv.lock")
    assert job.stdout.endswith("torch 2.5+lab\ntool 1.0\n"), job.stdout
    assert "uv.lock has torch 2.9, but the image's 2.5+lab stays" in job.stdout
    assert not index.was_asked_for("cudnn")


def test_a_project_that_rules_out_the_images_torch_gets_the_locked_one(run, index, tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT.replace('"torch"', '"torch>=2.6"'))
    uv("lock", "--python", sys.executable, "--default-index", index.url, cwd=tmp_path)
    index.add("torch", "3.0"), index.add("cudnn", "10")
    files = {name: (tmp_path / name).read_bytes() for name in ("pyproject.toml", "uv.lock")}
    job = run("torch; cudnn", files, file="uv.lock")
    assert job.stdout.endswith("torch 2.9\ncudnn 9\n"), job.stdout
    assert "stays" not in job.stdout


def test_what_setup_installs_and_makes_reaches_the_job_and_is_not_its_output(run):
    setup = "uv pip install tool; echo made > built.so; echo patched > a.py; echo data > $VIRTUAL_ENV/words"
    job = run("tool; cat built.so a.py $VIRTUAL_ENV/words", {"a.py": b"code"}, setup=setup, needs_code=True)
    assert job.stdout.endswith("tool 1.0\nmade\npatched\ndata\n"), job.stdout
    assert list(contents(run.pod.folder / "out")) == ["logs/attempt-1/rank-0.log"]


@pytest.mark.parametrize(
    ("recipe", "said", "logged"),
    [
        ({"file": "requirements.txt"}, "could not be built from requirements.txt", "absent was not found"),
        ({"setup": "echo oops; (exit 3); echo later"}, "setup command exited with code 3", "oops"),
        ({"folder": "/nowhere/venv"}, "/nowhere/venv is not on your disks", "--python-env none"),
    ],
)
def test_a_failure_shows_its_cause_runs_nothing_and_leaves_nothing(run, recipe, said, logged):
    job = run("echo command ran", {"requirements.txt": b"absent"}, **recipe)
    assert (job.returncode, run.pod.report()["reason"]) == (78, "environment_failed")
    assert said in run.pod.report()["message"]
    assert logged in job.stdout
    assert "command ran" not in job.stdout
    assert not list(run.pod.folder.glob("store/k-*"))


def test_a_job_runs_in_the_users_venv_or_conda_environment(pod):
    uv("venv", "--python", sys.executable, venv := pod.home / "venv")
    job = pod.job("python", "-c", "import sys; print(sys.prefix)", env=in_folder(venv))
    assert job.stdout == f"devpod: It runs in the environment {venv}.\n{venv}\n"

    conda = pod.home / "conda"
    for name, text in {
        "conda-meta/state": '{"env_vars": {"MINE": "set"}}',
        "etc/conda/activate.d/cc.sh": "echo noise; export CC=$CONDA_PREFIX/bin/cc",
    }.items():
        (conda / name).parent.mkdir(parents=True)
        (conda / name).write_text(text)
    job = pod.job("sh", "-c", "echo $MINE $CC ${PATH%%:*}", env=in_folder(conda))
    assert job.stdout.splitlines()[-1] == f"set {conda}/bin/cc {conda}/bin"


def in_folder(folder):
    return {"DEVPOD_PYTHON_ENV": json.dumps({"folder": str(folder)})}


def test_old_and_surplus_environments_go_but_none_that_is_in_use(tmp_path):
    def made(name, hours, is_whole=True):
        (folder := tmp_path / f"{name}-arch-0").mkdir()
        if is_whole:
            (folder / "built.json").touch()
        os.utime(folder, (time.time() - hours * 3600,) * 2)

    def left():
        Store(str(tmp_path), "new").make_room()
        return {folder.name.partition("-")[0] for folder in tmp_path.iterdir()}

    made("building", 0, is_whole=False), made("killed", 2, is_whole=False)
    made("week", 7 * 24), made("month", 30 * 24)
    assert left() == {"building", "week"}
    for number in range(MOST_KEPT + 5):
        made(f"running{number}", 0.1)
    assert len(left()) == MOST_KEPT + 6
    assert "week" not in left()


def test_pips_index_is_uvs_unless_the_project_has_its_own(tmp_path):
    (tmp_path / "pip.conf").write_text(
        "[global]\nindex-url = https://a\nextra_index_url =\n https://b\n https://c"
    )
    pod = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    settings = pips_settings(pod, has_own_index=False)
    assert (settings["UV_INDEX_URL"], settings["UV_EXTRA_INDEX_URL"]) == ("https://a", "https://b https://c")
    assert "UV_INDEX_URL" not in pips_settings(pod, has_own_index=True)


def test_git_has_the_users_name_and_token_until_they_choose_otherwise(pod):
    variables = {"DEVPOD_GIT_NAME": 'Ada "#1" L\\', "DEVPOD_GIT_EMAIL": "a@b", "GH_TOKEN": "secret"}
    script = """git config user.name; git config --global user.email own@c; git config user.email
        echo url=https://github.com/a/b | git credential fill | grep password
        echo url=https://example.org/a | GIT_TERMINAL_PROMPT=0 git credential fill 2>/dev/null"""
    assert pod.job("sh", "-c", script, env=variables).stdout == 'Ada "#1" L\\\nown@c\npassword=secret\n'
