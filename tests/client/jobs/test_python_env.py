"""Which environment a folder or a shell gives a job, and the files of variables."""

import pytest

from devpod_spawner.client import DevPodError
from devpod_spawner.client.jobs import python_env
from devpod_spawner.client.jobs.merging import merge
from devpod_spawner.client.jobs.submission import read_file
from devpod_spawner.client.jobs.variable_files import with_variables

PROJECT = '[project]\nname = "a"\ndependencies = [\n  "rich",\n]\n'


@pytest.fixture(autouse=True)
def on_a_laptop(monkeypatch):
    for name in ("DEVPOD_POD", "VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def chosen(tmp_path):
    def choose(files, choice=None, command="python train.py", encoding="utf-8"):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode(encoding))
        return python_env.choose(choice, tmp_path, command, list(files))

    return choose


@pytest.mark.parametrize(
    ("files", "file"),
    [
        ({"uv.lock": "", "pyproject.toml": PROJECT, "requirements.txt": "a"}, "uv.lock"),
        ({"pyproject.toml": PROJECT, "requirements.txt": "a"}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": "a"}, "requirements.txt"),
        (
            {"pyproject.toml": '[project]\ndynamic = ["dependencies"]', "requirements.txt": "a"},
            "requirements.txt",
        ),
        ({"pyproject.toml": '[project]\n[tool.hatch.envs.test]\ndependencies = ["a"]'}, None),
        ({"pyproject.toml": "[project]\ndependencies = []", "src/a.py": ""}, "pyproject.toml"),
        ({"uv.lock": "", "pyproject.toml": "[tool.ruff]"}, None),
        ({"uv.lock": "", "pyproject.toml": "[project]", "requirements.txt": "a"}, "requirements.txt"),
        ({"uv.lock": "", "pyproject.toml": "[tool.uv.workspace]"}, "uv.lock"),
        ({"pyproject.toml": "[project]\ndependencies = [\n  # none\n]"}, None),
        ({"requirements.txt": "numpy=1.26.4=py311h64a7726_0"}, None),
        ({"requirements.txt": "a==1\nidna @ file:///croot/idna_1666125576474/work"}, None),
        ({"requirements.txt": "a==1\nb===2\nc>=1,<=2"}, "requirements.txt"),
        ({"requirements.txt": "# none yet\n"}, None),
        ({}, None),
    ],
)
def test_the_first_file_that_lists_packages_is_taken(chosen, files, file):
    assert (chosen(files) or {}).get("file") == file


def test_the_digest_follows_what_lists_packages_and_nothing_else(chosen):
    files = {"requirements.txt": "-r more/a.txt\nb\n", "more/a.txt": "-c ../pins.txt\n", "pins.txt": "b==1\n"}
    first = chosen(files)
    assert chosen(files | {"train.py": "edited"}) == first
    assert (
        chosen({name: text.replace("\n", "\r\n") for name, text in files.items()}, encoding="utf-16") == first
    )
    assert chosen(files | {"pins.txt": "b==2\n"})["digest"] != first["digest"]
    assert merge({"python_env": first}, {"snapshot": {}})["python_env"] == {"file": "requirements.txt"}


@pytest.mark.parametrize(
    ("line", "is_local"),
    [
        *(
            (line, True)
            for line in ("-e .", ".[train]", "./a", "a/b", "-e a", "a-1-py3-none-any.whl", "a @ file:b")
        ),
        *(
            (line, False)
            for line in ("a>=1.0 # ./b", "-e git+https://h/a.git#egg=a", "--index-url https://h/s")
        ),
    ],
)
def test_packages_from_the_projects_own_files_leave_no_digest(chosen, line, is_local):
    assert ("digest" not in chosen({"requirements.txt": line})) == is_local


def test_a_choice_wins_and_a_wrong_one_is_named(chosen):
    files = {"requirements.txt": "a", "more/b.txt": "b"}
    assert chosen(files, "none") == {}
    assert chosen(files, "./more/b.txt")["file"] == "more/b.txt"
    assert chosen(files, "/workspace/venv") == {"folder": "/workspace/venv"}
    assert chosen(files, command=["uv", "run", "--extra", "gpu", "a.py"]) is None
    assert chosen(files, command="uv run a.py")["file"] == "requirements.txt"
    with pytest.raises(DevPodError, match="txt is not one of the job's files"):
        chosen(files, "c.txt")


@pytest.mark.parametrize(
    ("command", "is_built"),
    [
        (". /workspace/venv/bin/activate && python a.py", False),
        (["/workspace/venv/bin/python", "a.py"], False),
        ("conda run -n lab python a.py", False),
        ("python a.py --with /workspace/venv/bin/python", True),
    ],
)
def test_nothing_is_built_for_a_command_that_has_its_own_environment(chosen, command, is_built):
    assert bool(chosen({"requirements.txt": "a"}, command=command)) == is_built


def test_in_a_pod_it_is_the_active_environment_unless_that_is_the_images(chosen, monkeypatch, tmp_path):
    monkeypatch.setattr(python_env, "_PODS_OWN_PATH", tmp_path / "path")
    (tmp_path / "path").write_text("/opt/conda/bin:/bin\n")
    for name, value in {
        "DEVPOD_POD": "default",
        "CONDA_PREFIX": "/opt/conda",
        "PATH": "/opt/conda/bin",
    }.items():
        monkeypatch.setenv(name, value)
    assert chosen({"requirements.txt": "a"}) is None
    monkeypatch.setenv("VIRTUAL_ENV", "/workspace/v")
    monkeypatch.setenv("PATH", "/workspace/v/bin:/opt/conda/bin")
    assert chosen({}) == {"folder": "/workspace/v"}


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_of_variables_is_read_as_people_write_it(tmp_path, monkeypatch, encoding, end):
    monkeypatch.setenv("MINE", "own")
    text = '# a\nexport A=1 # b\n\nB = "x\\"\ny" \nC=\'é #\\n\'\nD=\nMINE\nE=a#b=c\nF=file'
    (tmp_path / ".env").write_bytes(text.replace("\n", end).encode(encoding))
    given = with_variables({"env_file": tmp_path / ".env", "env": ["F=flag"]})
    expected = {"A": "1", "B": 'x"\ny', "C": "é #\\n", "D": "", "MINE": "own", "E": "a#b=c", "F": "flag"}
    assert given == {"env": expected}


@pytest.mark.parametrize("line", ['A="secret', "A secret", "A: secret", "NOT_SET_HERE"])
def test_a_bad_line_is_named_by_its_number_and_not_shown(tmp_path, line):
    (tmp_path / ".env").write_text(f"B=1\n{line}\n")
    with pytest.raises(DevPodError, match="line 2") as refused:
        with_variables({"env_file": [tmp_path / ".env"]})
    assert "secret" not in refused.value.message


def test_a_job_file_has_the_same_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINE", "own")
    (tmp_path / ".env").write_text("A=1")
    (tmp_path / "job.yaml").write_text("env_file: .env\nenv: [MINE, B=2]\npython_env: none\nsetup: make\n")
    variables = {"A": "1", "MINE": "own", "B": "2"}
    assert read_file("job.yaml").options == {"env": variables, "python_env": "none", "setup": "make"}
