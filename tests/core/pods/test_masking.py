import pytest

from devpod_spawner.core.manifests.masking import MASK, masked


def shown(**container):
    (after,) = masked({"spec": {"initContainers": [container]}})["spec"]["initContainers"]
    return after


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("JUPYTERHUB_API_TOKEN", "abc"),
        ("wandb_api_key", "abc"),
        ("PGPASSWORD", "abc"),
        ("GITHUB_PAT", "abc"),
        ("PIP_INDEX_URL", "https://ada:abc@example.org/simple"),
        ("DATA", "https://example.org/a?sig=abc"),
    ],
)
def test_variables_that_look_secret(name, value):
    assert shown(env=[{"name": name, "value": value}]) == {"env": [{"name": name, "value": MASK}]}


@pytest.mark.parametrize(
    "words",
    [
        ["git", "clone", "https://ada:abc@example.org/repo"],
        ["sync", "--token", "abc", "--fast"],
        ["sync", "--ServerApp.token=abc"],
        ["sh", "-c", "API_KEY='abc' sync && curl -H 'Authorization: Bearer abc' example.org"],
    ],
)
def test_secrets_in_commands(words):
    expected = [word.replace("ada:abc", MASK).replace("abc", MASK) for word in words]
    assert shown(command=words, args=words) == {"command": expected, "args": expected}


def test_all_else_is_shown():
    container = {
        "env": [
            {"name": "PATH", "value": "/bin"},
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"key": "a"}}},
        ],
        "args": ["train.py", "--max-tokens", "5", "--tokenizer=gpt2", "https://example.org/a@b"],
    }
    assert shown(**container) == container
