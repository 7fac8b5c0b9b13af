"""What scripts/build_images.py would run, and that the Dockerfiles and the release workflow agree with it."""

import itertools
import re
import shlex

import pytest
import yaml

import devpod_spawner
from scripts import build_images
from tests.helm.charts import ROOT


def planned(*arguments):
    options = build_images.read_options(["--registry=r.org/lab", "--tag=1", "--dry-run", *arguments])
    return [shlex.join(command) for command in build_images.commands(options)]


def test_each_image_is_pushed_for_both_architectures_and_then_joined():
    build = "docker buildx build --load --platform=linux/{0} --file=images/hub/Dockerfile --tag={1}-{0} ."
    image = "r.org/lab/devpod-hub:1"
    assert planned("hub", "--tool=docker", "--push") == [
        build.format("amd64", image),
        f"docker push {image}-amd64",
        build.format("arm64", image),
        f"docker push {image}-arm64",
        f"docker buildx imagetools create --tag={image} {image}-amd64 {image}-arm64",
    ]


@pytest.mark.parametrize("tool", build_images.TOOLS)
def test_nothing_leaves_the_machine_without_push(tool):
    commands = planned(f"--tool={tool}")
    assert len(commands) == 6
    assert all(" build " in command and "push" not in command for command in commands)


def test_a_dry_run_needs_no_tool_and_tags_with_this_version(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert build_images.main(["sshd", "--registry=r.org", "--push", "--dry-run"]) == 0
    assert f"--tag=r.org/devpod-sshd:{devpod_spawner.__version__} " in capsys.readouterr().out


def test_the_user_image_has_a_base_for_each_build():
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "images/pytorch/Dockerfile").read_text(), re.MULTILINE)
    needed = [
        f"{'rocm' if 'VARIANT=rocm' in command else 'cuda'}-{re.search(r'linux/(.+?) ', command)[1]}"
        for command in planned("pytorch", "pytorch-rocm")
    ]
    assert needed == stages == ["cuda-amd64", "cuda-arm64", "rocm-amd64"]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["jax"], "choose from hub"),
        (["pytorch-rocm", "--arch=arm64"], "only for amd64"),
        (["--registry=https://r.org"], "no https://"),
        (["--build-arg=BASE_IMAGE=x"], "name the one"),
    ],
)
def test_bad_options_are_refused(arguments, says, capsys):
    with pytest.raises(SystemExit):
        planned(*arguments)
    assert says in capsys.readouterr().err


def test_the_release_joins_exactly_what_its_builds_have_pushed():
    jobs = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]

    def commands_of(job, **variables):
        [line] = [step["run"] for step in jobs[job]["steps"] if "build_images.py" in step.get("run", "")]
        words = shlex.split(line.replace("${GITHUB_REPOSITORY_OWNER,,}", "lab"))[1:]
        return planned("--tool=docker", *(variables.get(word[1:], word) for word in words))

    matrix = jobs["build"]["strategy"]["matrix"]
    builds = [*itertools.product(matrix["image"], matrix["arch"]), *(e.values() for e in matrix["include"])]
    pushed = [commands_of("build", IMAGE=image, ARCH=arch)[-1].split()[-1] for image, arch in builds]
    joined = [part for command in commands_of("publish") for part in command.split()[5:]]
    assert sorted(joined) == sorted(pushed)
    assert len(pushed) == sum(len(recipe.architectures) for recipe in build_images.RECIPES.values())


def test_no_job_of_the_release_can_publish_before_every_test_has_passed():
    jobs = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())["jobs"]

    def after_the_tests(job):
        return (
            "if" not in job
            and "needs" in job
            and (job["needs"] == "test" or after_the_tests(jobs[job["needs"]]))
        )

    assert (jobs["test"]["uses"], jobs["test"]["with"]) == ("./.github/workflows/test.yml", {"full": True})
    writers = [job for job in jobs.values() if "write" in job.get("permissions", {}).values()]
    assert [after_the_tests(job) for job in writers] == [True, True]
