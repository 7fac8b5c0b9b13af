"""From a command and variables as they were typed to what a job's container is given."""

import shlex
import subprocess
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devpod_spawner.core.api.requests import SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.command import with_leading_variables
from devpod_spawner.core.jobs.command_text import BASH, read_command
from devpod_spawner.core.jobs.sweeps import trial_request
from devpod_spawner.core.launchers import BUILT_IN
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.pods.variables import check_secret, check_stored_secrets
from tests.core.jobs.values import launch

SEEDED = settings(derandomize=True, database=None, deadline=None)
OUT = "/outputs/bcdfghjkm"


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout, done.returncode


def container(job):
    main = job_manifest(job)["spec"]["template"]["spec"]["containers"][0]
    return main["args"][4:], {each["name"]: each.get("value") for each in main["env"]}


@pytest.mark.parametrize(
    "text",
    [
        "t.py --lr 3 # --resume last.pt",
        "# first\n\nt.py --lr 3\n# --resume last.pt\n",
        "t.py \\\r\n  --lr 3\r\n",
        "t.py \\  \n  --lr 3 \\",
        "t.py \\ # the script\n  --lr 3",
        "t.py \\ --lr\xa03",
        "t.py\n--lr 3",
        "t.py --lr \\\n  # 2 \\\n  3",
        "t.py `# the script` --lr '3'",
    ],
)
def test_one_command_is_its_words_however_it_is_laid_out(text):
    assert read_command(text) == ["t.py", "--lr", "3"]


def test_overrides_on_lines_of_their_own_are_arguments():
    assert read_command("t.py\n  model=big +a.b=[1,2]\nlr=3") == ["t.py", "model=big", "+a.b=[1,2]", "lr=3"]


@SEEDED
@given(st.lists(st.text("a -=$'\"\\|;{}#*~é\n", max_size=6), max_size=4))
def test_quoted_words_come_back_as_they_were(words):
    assert read_command(shlex.join(["a", *words])) == ["a", *words]


@SEEDED
@given(st.text("a -=$'\"\\|;<&`({}#\n", max_size=12))
def test_any_text_is_read_or_refused_in_words(text):
    try:
        outcome = read_command(text)
    except Refusal as refusal:
        outcome = [refusal.message]
    assert outcome


@pytest.mark.parametrize(
    ("text", "output", "code"),
    [
        ("echo preparing\necho training", "preparing\ntraining\n", 0),
        ("false\necho training", "", 1),
        ("false | cat", "", 1),
        ("cd / && pwd # it's the root", "/\n", 0),
        ("echo a &&\n  echo b\n    --c", "a\nb --c\n", 0),
        ("true\nn=2\necho $n a#b $#", "2 a#b 0\n", 0),
        ("for n in 1 2; do\n  echo $n\ndone", "1\n2\n", 0),
        ("cat <<'END'\n  it's # kept\n-x\nEND\necho $((1 << 2))\necho z", "  it's # kept\n-x\n4\nz\n", 0),
        ("true\nproxy=a\nexport proxy\nprintenv proxy", "a\n", 0),
        ("echo a\nf=x.txt\nout=y\necho ${f%.txt} ${out:-z}", "a\nx y\n", 0),
        ("echo a\n  | tr a b\n  && echo c", "b\nc\n", 0),
        ("echo *.csv", "a.csv\n", 0),
    ],
)
def test_what_needs_a_shell_gets_one_that_stops_at_a_failure(tmp_path, text, output, code):
    (tmp_path / "a.csv").touch()
    assert output_of(read_command(text), tmp_path) == (output, code)


def test_a_parameter_stays_text_in_a_script(tmp_path):
    value = 'it\'s "a"; $(echo b) \\'
    request = SubmitJob(command="true\nprintf '%s\\n' {{ a }} 'x{{ a }}' \"y{{ a }}\"")
    command = trial_request(request, {"a": value}).command
    assert output_of(command, tmp_path) == (f"{value}\nx{value}\ny{value}\n", 0)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"command": "# python t.py"}, "only a comment"),
        ({"command": "true\necho it's"}, "on line 2 of the command is not closed"),
        ({"command": "echo a\n python t.py"}, "Line 2 of the command is indented"),
        ({"command": "python t.py \u2014lr 3"}, "word processor"),
        ({"command": "python t.py --out runs\\a"}, "would be dropped"),
        ({"command": "$ python t.py"}, "pasted $"),
        ({"command": "python t.py &"}, "ends in &"),
        ({"command": "pip install x\nt.py", "launcher": "torchrun"}, "has several lines"),
        ({"command": "t.py $HOME/x", "launcher": "torchrun"}, "has '$HOME/x'"),
        ({"command": ["echo", "a", "&&", "python", "t.py"]}, "'&&' needs a shell"),
        ({"command": ["python", "t.py", ">", "log"]}, "'>' needs a shell"),
        ({"command": ["t.py", "run1\r"]}, "carriage return"),
        ({"command": ["cd", "src"]}, "'cd' needs a shell"),
        ({"command": ["echo a", "python t.py"]}, "holds spaces"),
        ({"command": ["t.py", "--out=$DEVPOD_OUTPUT"]}, "Did you mean DEVPOD_OUTPUT_DIR?"),
        ({"command": ["t.py", "--out={{ out_dir }}"]}, "Did you mean output_dir?"),
    ],
)
def test_what_would_not_run_as_meant_is_refused(asked, said):
    with pytest.raises(Refusal) as refused:
        launch(command=SubmitJob(**asked).command)
    assert said in refused.value.message
    assert refused.value.field == "command"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["t", "--out_dir=$DEVPOD_OUTPUT_DIR"], ["t", f"--out_dir={OUT}"]),
        (["t", "${DEVPOD_OUTPUT_DIR}/a", "{{ job_id }}"], ["t", f"{OUT}/a", "bcdfghjkm"]),
        ('t "$DEVPOD_OUTPUT_DIR" {{output_dir}}', ["t", OUT, OUT]),
        (["t", "$NODE_RANK", "$RUN", "--sep", "|"], ["t", "$(NODE_RANK)", f"{OUT}/run", "--sep", "|"]),
        ("t\nu '--out=$DEVPOD_OUTPUT_DIR'", [*BASH, f"t\nu '--out={OUT}'"]),
        (["sh", "-c", "t $RUN {{ output_dir }}"], ["sh", "-c", f"t $RUN {OUT}"]),
        (["sh", "-c", "--", "t $RUN $DEVPOD_WORKDIR"], ["sh", "-c", "--", "t $RUN $DEVPOD_WORKDIR"]),
        ("t\nu {{ output_dir }}", [*BASH, f"t\nu {OUT}"]),
    ],
)
def test_the_jobs_own_values_are_filled_in(command, words):
    job = launch(command=command, env={"RUN": "{{ output_dir }}/run"})
    arguments, variables = container(job)
    assert (arguments, variables["RUN"], job.template.notices) == (words, f"{OUT}/run", [])


@pytest.mark.parametrize("text", ["&&", "{{ question }}"])
def test_a_word_that_would_be_refused_can_come_through_a_variable(text):
    assert container(launch(command=["t", "$TEXT"], env={"TEXT": text}))[0] == ["t", text]


def test_the_time_that_an_attempt_got_is_filled_in():
    job = replace(launch(command=["t", "--stop-after=$DEVPOD_TIME_LIMIT"]), time_left=timedelta(hours=2))
    assert container(job)[0] == ["t", "--stop-after=7200"]


def test_they_are_filled_in_under_a_launcher_too():
    job = launch(command="t.py --out=$DEVPOD_OUTPUT_DIR", launcher=BUILT_IN["torchrun"])
    assert container(job)[0][-3:] == ["--", "t.py", f"--out={OUT}"]


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"command": ["t", "--prompt", "$HOME"]}, "$HOME reaches the program as text"),
        ({"env": {"PATH": "/x/bin"}}, "replaces the image's own"),
        ({"command": ["t", "--out=~/x"]}, "~ reaches the program as text"),
        ({"command": ["t", "--fast", ">", "log"]}, "'>' reaches the program as text"),
        ({"command": ["t", ";", "u"]}, "';' reaches the program as text"),
        ({"command": ["python", "-c", "expandvars('$DEVPOD_WORKDIR')"]}, "$DEVPOD_WORKDIR reaches"),
        ({"command": ["t", "--lr 3"]}, "as one word"),
        ({"command": ["t", "--out_dir="]}, "If your own shell replaced"),
        ({"gpu": "h100", "nproc_per_node": 2}, "2 processes on each node will share"),
    ],
)
def test_what_may_not_be_meant_is_pointed_out(asked, said):
    [notice] = launch(**asked).template.notices
    assert said in notice


@pytest.mark.parametrize("word", ["$HOME/x", "--out=${SCRATCH}/run", "data.root=$DATA/a"])
def test_a_path_in_a_variable_that_would_stay_as_text_is_refused(word):
    with pytest.raises(Refusal, match="would name the wrong folder"):
        launch(command=["t", word], env={"DATA": "~/sets"})


def test_leading_assignments_are_variables():
    request = with_leading_variables(SubmitJob(command="A=1 B='x y' t.py lr=3"))
    assert (request.command, request.env) == (["t.py", "lr=3"], {"A": "1", "B": "x y"})


def test_variables_that_could_break_the_start_are_left_to_the_wrapper_if_it_knows_how():
    env = {"PATH": "/x/bin:$PATH", "LD_PRELOAD": "/x.so", "DATA": "$HOME/data", "A": "1"}
    job = launch(env=env)
    variables = container(job)[1]
    assert env.keys() & variables.keys() == {"A"}
    assert variables["DEVPOD_SET_PATH"] == "/x/bin:$PATH"
    stored_earlier = replace(job, template=job.template.model_copy(update={"expands_variables": False}))
    assert env.items() <= container(stored_earlier)[1].items()


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("BIG", "日" * 22_000, "66,000 bytes"),
        ("PATH", "/x/bin", "from starting"),
        ("LD_LIBRARY_PATH", "/x:$LD_LIBRARY_PATH", "would stay as text"),
    ],
    ids=["bytes", "path", "reference"],
)
def test_a_secret_that_would_not_work_is_refused(name, value, said):
    with pytest.raises(Refusal, match=said):
        check_secret(name, value)


@pytest.mark.parametrize(
    "secret", [{"BIG": "日".encode() * 50_000}, {"PATH": b"/x/bin:$PATH"}], ids=["big", "path"]
)
def test_a_stored_secret_that_would_break_a_start_is_named(secret):
    with pytest.raises(Refusal, match=f"devpodctl secret rm {next(iter(secret))}"):
        check_stored_secrets({"FITS": b"x" * 100_000, **secret})
