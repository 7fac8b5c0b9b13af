import json

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from devpod_spawner.client import DevPodError
from devpod_spawner.client.jobs.files.keys import JOB_SCHEMA
from devpod_spawner.client.jobs.files.loading import parse
from devpod_spawner.client.jobs.options import JobOptions
from devpod_spawner.core.api.requests import SubmitJob

SEEDED = settings(derandomize=True, database=None, suppress_health_check=list(HealthCheck), deadline=None)
AS_YAML = """\
# A comment
name: café
nodes: 2
snapshot: no
command: [python, train.py, --lr, 3e-4, no, 010, 1.10, null, "a b", 2030-01-01, 1:30]
env:
  DEBUG: true
  EMPTY:
"""
AS_JSON = """\
// A comment
{
\t"name": "caf\\u00e9", # another
\t"nodes": 2, /* and
\tanother */ "snapshot": false,
\t"command": ["python", "train.py", "--lr", 3e-4, "no", 010, 1.10, null, "a b", "2030-01-01", "1:30",],
\t"env": {"DEBUG": true, "EMPTY": ""},
}
"""
EXPECTED = {
    "name": "café",
    "nodes": 2,
    "snapshot": False,
    "command": [
        "python",
        "train.py",
        "--lr",
        "3e-4",
        "no",
        "010",
        "1.10",
        "null",
        "a b",
        "2030-01-01",
        "1:30",
    ],
    "env": {"DEBUG": "true", "EMPTY": ""},
}


def options(text, name="job.yaml"):
    return parse(name, text.encode()).options


def test_the_schema_the_python_options_and_the_hub_name_the_same_things():
    jsonschema.Draft202012Validator.check_schema(JOB_SCHEMA)
    keys = JOB_SCHEMA["properties"].keys() - {"$schema", "for"}
    assert keys - {"steps", "env_file"} == SubmitJob.model_fields.keys() - {"dry_run", "requeues"}
    assert keys == JobOptions.__annotations__.keys() | {"command"}


def test_the_schemas_examples_pass_it_load_and_suit_the_hub():
    properties = JOB_SCHEMA["properties"]
    example = {
        key: (each.get("examples") or each["enum"])[0] for key, each in properties.items() if key != "for"
    }
    jsonschema.validate(example, JOB_SCHEMA)
    loaded = options(yaml.safe_dump(example))
    assert (
        loaded == options(json.dumps(example)) == {key: example[key] for key in example if key != "$schema"}
    )
    SubmitJob(**loaded.pop("steps")[0])
    del loaded["env_file"]
    SubmitJob(**loaded | {"snapshot": None, "python_env": {"file": loaded["python_env"]}})
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"nodez": 1}, JOB_SCHEMA)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("name", "text"), [("job.yaml", AS_YAML), ("job.json", AS_JSON), ("stdin", AS_JSON)])
def test_values_stay_as_typed_however_the_file_was_saved(name, text, newline, encoding):
    assert parse(name, text.replace("\n", newline).encode(encoding)).options == EXPECTED


@pytest.mark.parametrize(("name", "text"), [("j.yaml", AS_YAML), ("j.json", '{\n"name": "café"}')])
def test_a_file_that_is_not_unicode_is_refused(name, text):
    with pytest.raises(DevPodError, match=f"{name}, line 2: This is not UTF-8 text"):
        parse(name, text.encode("cp1252"))


@pytest.mark.parametrize(
    "block",
    [
        "|\n  train.py --lr 3\n  # --resume last.pt\n",
        "|\n  train.py \\\n    # --resume last.pt \\\n    --lr 3\n",
        ">\n  train.py\n  # --resume last.pt\n  --lr 3\n",
        ">-\n  train.py \\\n  --lr 3\n",
        ">\n  train.py --lr\n  3\n",
        "train.py \\\n  --lr 3 # a comment\n",
    ],
)
def test_comments_and_backslashes_work_in_every_style_of_yaml_text(block):
    assert SubmitJob(**options(f"command: {block}")).command == ["train.py", "--lr", "3"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sweep: {a: 0-9, b: [1]}", {"sweep": {"a": "0-9", "b": ["1"]}}),
        (
            "command:\n- t.py\n- {{ lr }}\nenv: {A: {{x}}}",
            {"command": ["t.py", "{{ lr }}"], "env": {"A": "{{x}}"}},
        ),
        ("env:\n  A: b\xa0c", {"env": {"A": "b\xa0c"}}),
        (
            "env: {A: 1e-4, B: no, C: 12:30, D: 007}",
            {"env": {"A": "1e-4", "B": "no", "C": "12:30", "D": "007"}},
        ),
        ('{"command": ["a", # b]\n"c",]}', {"command": ["a", "c"]}),
        ("for: 2h\nmax-parallel: '3'\ngpu:", {"duration": "2h", "max_parallel": 3}),
        ("x-base: &b {A: 1, B: 2}\nenv:\n  <<: *b\n  B: 3", {"env": {"A": "1", "B": "3"}}),
        ("nodes: 2 # two\n \nname: 'a\tb' ", {"nodes": 2, "name": "a\tb"}),
        ("---\n{nodes: 2, image_pull_policy: always}\n---\n", {"nodes": 2, "image_pull_policy": "Always"}),
        ('{"name": "\\ud83d\\ude00 // #"}', {"name": "😀 // #"}),
    ],
)
def test_what_people_write(text, expected):
    assert options(text) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("j.yaml", "gpu: h100\nnodez: 2", "line 2: nodez: There is no such key. Did you mean 'nodes'?"),
        ("j.yaml", "\nnnodes: 2", "line 2: nnodes: There is no such key. Did you mean 'nodes'?"),
        (
            "j.yaml",
            "data:\n- name: a\n  uri: x",
            "line 3: data.0.uri: There is no such key. Did you mean 'url'?",
        ),
        ("j.yaml", "data:\n- url: x", "line 2: data.0: It needs 'name'"),
        ("j.yaml", "nodes: two", "line 1: nodes: Expected a whole number, but found 'two'. For example: 2"),
        ("j.yaml", "env: A=1", "line 1: env: Expected keys with values or a list, but found 'A=1'"),
        ("j.yaml", "sweep:\n  lr: {min: 1}", "line 2: sweep.lr: Expected a list"),
        ("j.yaml", "command:\n- echo\n- a: b", "line 3: command.1: Expected one value"),
        ("j.yaml", "command: >\n  echo a\n  python b.py", "line 1: command: YAML joins these lines"),
        ("j.yaml", "command:\n  echo a\n  python b.py", "line 1: command: YAML joins these lines"),
        ("j.yaml", "gpu: a\ngpu: b", "line 2: gpu: It is already set on line 1"),
        ("j.yaml", "for: 1h\nduration: 2h", "line 2: duration: It is already set on line 1"),
        ("j.yaml", "detach: true", "Give --detach on the command line"),
        ("j.yaml", "env:\n\tA: 1", "Use spaces, not tabs"),
        ("j.yaml", "gpu: a\nnodes:\t2", "line 2: This is not valid YAML"),
        ("j.yaml", "gpu: a\r\nnodes: 2\t# two", "Use spaces, not tabs"),
        ("j.yaml", "env:\n\xa0\xa0A: b", "line 2: Replace its no-break space"),
        ("j.json", '{/* a\nb */ "data": [{},\n{"uri": 1}]}', "line 2: data.0: It needs 'name'"),
        ("j.json", '{"env": {"A": null},\n\n"nodez": 1}', "line 3: nodez"),
        ("j.yaml", "gpu: a\ncommand: [--lr={{ lr }}]", "line 2: This is not valid YAML"),
        ("j.yaml", "name: 'open\ngpu: a\n", "line 1: This is not valid YAML"),
        ("j.yaml", "name: !!python/name:os.system", "line 1: The tag"),
        ("j.yaml", "gpu: a\n---\ngpu: b", "line 3: A second document"),
        ("j.yaml", "env: &a {A: *a}", "line 1: No &a ends above"),
        ("j.yaml", "\nname: \x1b", "line 2: It holds the control character"),
        ("j.yaml", " \n", "is empty"),
        ("j.json", '{\n"nodes": 1\n"gpu": "a"}', "line 3: Expected a comma or }"),
        ("j.json", '{\n"gpu": h100}', "line 2: Expected a value, with text in double quotes"),
        ("j.json", '{"workdir": "C:\\x"}', "Write a backslash as"),
        ("j.json", '{"gpu": "a,\n"name": "b"}', "line 1: This text runs past"),
        ("j.json", '{"gpu": "a",\n"gpu": "b"}', "line 2: gpu: It is already set"),
        ("j.json", '{"workdir": "C:\\"\n"}', "line 1: This text runs past"),
        ("j.json", '{\n/* open\n"gpu": "a"}', "line 2: Expected a key"),
        ("j.json", "{", "the file ends"),
    ],
)
def test_an_error_gives_the_line_the_key_and_advice(name, text, message):
    with pytest.raises(DevPodError) as raised:
        options(text, name)
    assert raised.value.message.startswith(name)
    assert message in raised.value.message


ALIASES = "_0: &a0 [x, x]\n" + "".join(f"_{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("j.yaml", ALIASES, "aliases written out"),
        ("j.yaml", "env: " + "[" * 100_000, "nested more than 32"),
        ("j.json", '{"env": ' + "[" * 100_000, "nested more than 32"),
        ("j.yaml", "#" * (1 << 20) + "\n", "1 MiB"),
    ],
    ids=["aliases", "yaml", "json", "size"],
)
def test_limits(name, text, message):
    with pytest.raises(DevPodError, match=message):
        options(text, name)


FRAGMENTS = [
    *"{}[],:-\"'\\#&*!|>?\n\t /%",
    "<<",
    "env",
    "command",
    "k8s",
    "data",
    "a",
    "1",
    "{{ a }}",
    "---",
    "\x85",
]


@settings(SEEDED, max_examples=500)
@given(st.sampled_from(["j.yaml", "j.json"]), st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_any_text_loads_or_is_refused_in_words(name, text):
    try:
        outcome = options(text, name)
    except DevPodError as error:
        outcome = error.reason
    assert outcome == "bad_job_file" or isinstance(outcome, dict)


@SEEDED
@given(st.lists(st.text()))
def test_any_words_survive_both_formats(words):
    assert options(json.dumps({"command": words}), "j.json") == {"command": words}
    assert options(yaml.safe_dump({"command": words})) == {"command": words}


OUR_KEYS = [*JOB_SCHEMA["properties"], "env_vars", "gpu_vendor", "deploy", "k8s", "distributed", "context"]
INNER_KEYS = """name url claim key effect gpu_count gpu_resource_name tolerations data_pvc memory memory_limit
launcher nnodes enabled primus config_path cli_extra env_vars results_storage_class _note"""
WORDS = ["", "a", "'", "AMD", "primus", "k8s", "1Gi", "nanG", "1e999", "a=b", "{{ a }}", "\0", "\ud800"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, -1, 2, 1.5, 10**30, *WORDS]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER_KEYS.split()), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(SEEDED, max_examples=400)
@given(st.dictionaries(st.sampled_from(OUR_KEYS), VALUES, min_size=1, max_size=2))
def test_known_keys_with_any_values_mean_the_same_in_both_formats_or_are_refused(document):
    def outcome(text, name):
        try:
            return options(text, name)
        except DevPodError as error:
            return error.reason

    as_json = outcome(json.dumps(document), "j.json")
    assert as_json == "bad_job_file" or isinstance(as_json, dict)
    assert as_json == outcome(yaml.safe_dump(document, sort_keys=False), "j.yaml")


@pytest.mark.parametrize(
    "line",
    ['name: "\\U00110000"', 'name: "\\UFFFFFFFF"', "%YAML 1." + "1" * 5000],
    ids=lambda line: line[:20],
)
def test_a_number_that_pyyaml_cannot_convert_is_refused_with_its_line(line):
    with pytest.raises(DevPodError, match=r"line 2: .* out of range"):
        options(f"# A job\n{line}\n")
