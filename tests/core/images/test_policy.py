import pytest
from pydantic import ValidationError

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.images.choice import policy_for, resolve_image
from devpod_spawner.core.images.references import Pattern, Reference
from tests.core.values import settings

DIGEST = "sha256:" + "ab" * 32
LIST = {
    "torch": "pytorch/pytorch:2.8",
    "licensed": {"image": "vendor/solver:7", "groups": ["staff"]},
    "internal": {"image": "registry.lab.org/secret/model", "groups": ["staff"]},
}


def resolve(text, groups=(), images=LIST, **policy):
    return resolve_image(text, settings(images=images, image_policy=policy), "own/image:1", groups)


def refusal(text, *arguments, **policy):
    with pytest.raises(Refusal) as caught:
        resolve(text, *arguments, **policy)
    return f"{caught.value.reason}: {caught.value.message}"


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("python", "docker.io/library/python:latest"),
        ("python:3.12", "docker.io/library/python:3.12"),
        ("pytorch/pytorch:2.8.0-cuda12.8", "docker.io/pytorch/pytorch:2.8.0-cuda12.8"),
        ("index.docker.io/python", "docker.io/library/python:latest"),
        ("registry-1.docker.io:443/a/b", "docker.io/a/b:latest"),
        ("GHCR.io/lab/a__b/c--d:V1", "ghcr.io/lab/a__b/c--d:V1"),
        ("localhost/a", "localhost/a:latest"),
        ("registry:05000/a", "registry:5000/a:latest"),
        ("[fd00::1]:5000/a:1", "[fd00::1]:5000/a:1"),
        ("registry:5000", "docker.io/library/registry:5000"),
        (f"a/b@{DIGEST}", f"docker.io/a/b@{DIGEST}"),
        (f"a.org:5000/b:1@{DIGEST}", f"a.org:5000/b:1@{DIGEST}"),
    ],
)
def test_a_reference_is_written_in_full_and_then_reads_the_same(text, whole):
    assert str(Reference.parse(text)) == whole
    assert Reference.parse(whole) == Reference.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "https://ghcr.io/a",
            "a/B",
            "PyTorch/pytorch:1",
            "a/b:",
            "a/b@",
            "a/b@sha256:ab",
            "a//b",
            "a/b/",
            "/a",
        ),
        *("ghcr.io/lab/../other", "ghcr.io./lab/a", "ghcr.io:0/a", "ghcr.io:99999/a", "ghcr.io:x/a", "a/b c"),
        *(
            "ghcr.io@evil.org/a",
            "u:p@ghcr.io/a",
            "ghcr.io/lab%2fa",
            "ghcr.io\\@evil.org/a",
            "a/b:1\nc",
            "a/*",
        ),
        *("g\N{CYRILLIC SMALL LETTER SHHA}cr.io/a", "doc\N{KELVIN SIGN}er.io/a", "a/$(HOME)", "-a/b", DIGEST),
    ],
)
def test_what_is_no_reference_is_refused(text):
    assert refusal(text, allow="any").startswith("bad_image")


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (
            "ghcr.io/lab/*",
            ["ghcr.io/lab/a", "GHCR.IO:443/lab/a/b:1", f"ghcr.io/lab/a@{DIGEST}"],
            [
                *("ghcr.io/lab", "ghcr.io/lab-evil/a", "ghcr.io/evil/lab/a", "ghcr.io.evil.org/lab/a"),
                *("evil.org/ghcr.io/lab/a", "ghcr-io/lab/a", "xghcr.io/lab/a", "ghcr.io:5000/lab/a", "lab/a"),
            ],
        ),
        (
            "pytorch/*",
            ["pytorch/a", "index.docker.io/pytorch/a"],
            ["pytorch", "pytorch.org/a", "a.io/pytorch/a"],
        ),
        ("docker.io/*", ["python", "a/b"], ["docker.io.evil.org/a", "docker.io:5000/a/b"]),
        ("docker.io/python", ["python:3", "library/python"], ["python/python", "python3"]),
        ("*.lab.org/*", ["r.lab.org/a"], ["lab.org/a", "evillab.org/a", "a.b.lab.org/a", "a.io/r.lab.org/a"]),
        ("a.io/*/base", ["a.io/x/base"], ["a.io/x/y/base", "a.io/x/base/y"]),
        ("a.io/torch-*", ["a.io/torch-2"], ["a.io/torch-2/evil"]),
        ("a.io/b:25.*", ["a.io/b:25.01"], ["a.io/b", "a.io/b:2501", f"a.io/b:25.01@{DIGEST}"]),
        ("[fd00::1]:5000/*", ["[fd00::1]:5000/a"], ["f:5000/a"]),
    ],
)
def test_a_pattern_matches_no_look_alike(pattern, allowed, refused):
    matching = [text for text in allowed + refused if Pattern.parse(pattern).matches(Reference.parse(text))]
    assert matching == allowed


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        ({"allow": "patterns"}, "there are none"),
        ({"patterns": ["a/*"]}, "set allow to patterns"),
        ({"allow": "patterns", "patterns": ["ghcr.io"]}, "a registry and a path"),
        ({"allow": "patterns", "patterns": ["ghcr.io*/a"]}, "first of three"),
        ({"allow": "patterns", "patterns": ["*.io/a"]}, "first of three"),
        ({"allow": "patterns", "patterns": ["a.io/[ab]*"]}, "lower-case"),
        ({"allow": "patterns", "patterns": [f"a/b@{DIGEST}"]}, "no digest"),
    ],
)
def test_a_policy_that_would_not_do_what_it_says_is_refused(policy, says):
    with pytest.raises(ValidationError, match=says):
        settings(image_policy=policy)


def test_by_default_there_is_only_the_list_in_any_spelling():
    assert resolve("docker.io/pytorch/pytorch:2.8") == resolve("TORCH") == resolve(None)
    assert refusal("pytorch/pytorch:2.9").startswith("no_such_image")
    assert list(resolve(None, images={}).builds) == ["own/image:1"]


def test_an_unlisted_image_is_named_so_that_it_can_be_asked_for_again():
    chosen = resolve(" pytorch/pytorch:2.9 ", allow="any")
    assert (chosen.name, chosen.is_listed) == ("docker.io/pytorch/pytorch:2.9", False)
    assert resolve(chosen.name, allow="any") == chosen


def test_patterns_add_to_the_list_and_are_named_in_a_refusal():
    policy = {"allow": "patterns", "patterns": ["ghcr.io/lab/*"]}
    assert resolve("ghcr.io/lab/a:1", **policy).name == "ghcr.io/lab/a:1"
    assert resolve("torch", **policy).is_listed
    assert "docker.io/lab/a:1. Beyond its list, it allows: ghcr.io/lab/*." in refusal("lab/a:1", **policy)


def test_a_mistyped_name_is_not_pulled_from_docker_hub():
    assert "Did you mean torch?" in refusal("troch", allow="any")


@pytest.mark.parametrize(
    "text",
    [
        *("licensed", "LICENSED", "vendor/solver:7", "docker.io/vendor/solver:7", "vendor/solver:7.0"),
        *("vendor/solver", f"vendor/solver@{DIGEST}", "registry.hub.docker.com/vendor/solver:7"),
        *("REGISTRY.lab.org:443/secret/model:latest", "registry.lab.org:5000/secret/model"),
    ],
)
def test_a_groups_image_cannot_be_had_by_another_spelling(text):
    assert "only for members of staff" in refusal(text, allow="any")
    assert resolve(text, ["staff"], allow="any").builds


def test_an_open_image_stays_open_beside_a_limited_one_of_its_repository():
    images = {"new": {"image": "a/b:2", "groups": ["staff"]}, "old": "a/b:1", "same": "a/b:2"}
    assert resolve("docker.io/a/b:1", images=images, allow="any").name == "old"
    assert resolve("docker.io/a/b:2", images=images, allow="any").name == "same"


def test_only_the_policys_groups_go_beyond_the_list():
    hub = settings(images=LIST, image_policy={"allow": "any", "groups": ["staff"]})
    assert (policy_for(hub, ["staff"]).allow, policy_for(hub, []).allow) == ("any", "list")
    assert not resolve_image("a/b:1", hub, "", ["staff"]).is_listed
    with pytest.raises(Refusal, match="not on offer"):
        resolve_image("a/b:1", hub, "", [])
