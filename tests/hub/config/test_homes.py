"""The homes that z2jh gave users are their workspaces, with KubeSpawner's own names for the folders."""

from types import SimpleNamespace

import kubespawner.spawner
import pytest
from kubernetes_asyncio.client import ApiClient
from kubespawner import KubeSpawner

from devpod_spawner import configure
from devpod_spawner.core import names
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.manifests.files_pod import files_pod_manifest
from devpod_spawner.core.manifests.workload import FOLDER_MAKER, Workload, workload_spec
from devpod_spawner.core.storage.disks import claim_manifest, named_disk, ownership, plan_disks
from devpod_spawner.core.storage.inventory import Classes
from devpod_spawner.core.storage.rules import check_personal, check_removable
from devpod_spawner.core.users.access import AccessRecord
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.config.homes import hand_home_over, with_template_fields
from devpod_spawner.hub.plugin import plugin_of
from tests.core.values import z2jh_home

HOME = "/home/jovyan"
COURSE = {"name": "home", "mountPath": f"{HOME}/course", "subPath": "_course", "readOnly": True}


def prepares(volume, **mount):
    return [{"name": "prepare", "image": "x", "volumeMounts": [{"name": volume, "mountPath": "/h", **mount}]}]


def static(c, sub_path="{username}", claim="homes"):
    """As the chart's jupyterhub_config.py sets these."""
    c.KubeSpawner.volumes = {"home": {"name": "home", "persistentVolumeClaim": {"claimName": claim}}}
    c.KubeSpawner.volume_mounts = {
        "home": {"name": "home", "mountPath": HOME, "subPath": sub_path},
        "0-home": COURSE,
    }


def dynamic(c, sub_path=None):
    name = "volume-{user_server}"
    c.KubeSpawner.storage_pvc_ensure = True
    c.KubeSpawner.volumes = {name: {"name": name, "persistentVolumeClaim": {"claimName": "{pvc_name}"}}}
    c.KubeSpawner.volume_mounts = {name: {"name": name, "mountPath": HOME, "subPath": sub_path}}


@pytest.fixture
def start(c, monkeypatch):
    """What a start comes to, with KubeSpawner's real pod and no cluster."""
    monkeypatch.setattr(kubespawner.spawner, "load_config", lambda **_: None)
    monkeypatch.setattr(kubespawner.spawner, "shared_client", lambda _: None)
    monkeypatch.setattr("devpod_spawner.hub.runner.Runner.start_with_the_hub", lambda _: None)

    async def start(name, *claims, server="", record=None, overrides=None, **choice):
        if "tornado_settings" not in c.JupyterHub:
            configure(c)
        plugin, user = plugin_of(c), SimpleNamespace(name=name, id=7, url="/")
        monkeypatch.setattr(KubeSpawner, "name", server)
        spawner = KubeSpawner(_mock=True, user=user, config=c)
        spawner._apply_overrides(overrides or {})
        async with ApiClient() as api:
            base = api.sanitize_for_serialization(await spawner.get_pod_manifest())
        hand_home_over(base, spawner, plugin.home, plugin.settings)
        person = with_template_fields(Person("u1", name), spawner, record or AccessRecord())
        by_name = {each["metadata"]["name"]: each for each in claims}
        disks = plan_disks(plugin.settings, person, server, by_name, [], **choice)
        workload = Workload(plugin.settings, person, None, "image", disks)
        spec = workload_spec(base["spec"], workload)
        return SimpleNamespace(disks=disks, person=person, base=base, workload=workload, spec=spec)

    return start


def mounts(spec, container="notebook"):
    """The claim and the folder at each path. A volume that is missing or listed twice fails here."""
    claims = {v["name"]: v.get("persistentVolumeClaim", {}).get("claimName") for v in spec["volumes"]}
    listed = [claim for claim in claims.values() if claim]
    assert (len(claims), len(set(listed))) == (len(spec["volumes"]), len(listed))
    [found] = [each for each in spec["containers"] + spec["initContainers"] if each["name"] == container]
    paths = {m["mountPath"]: (claims[m["name"]], m.get("subPath")) for m in found["volumeMounts"]}
    assert len(paths) == len(found["volumeMounts"])
    return paths


@pytest.mark.parametrize(
    ("template", "scheme", "name", "server", "folder"),
    [
        ("{username}", "safe", "ada", "", "ada"),
        ("{username}", "safe", "3dan", "", "x-3dan---eca32e05"),
        ("{username}", "escape", "kim@lab.org", "", "kim-40lab-2eorg"),
        ("homes/{escaped_username}/", "safe", "mary-ann", "gpu", "homes/mary-2dann"),
        ("{unescaped_username}", "safe", "kim@lab.org", "", "kim@lab.org"),
        ("{user_server}", "safe", "ada", "gpu", "ada--gpu"),
        ("{username}--{servername}", "safe", "ada", "", "ada"),
        ("{username}--{servername}", "safe", "ada", "gpu", "ada--gpu"),
    ],
)
async def test_a_static_home_is_the_folder_that_kubespawner_named(
    c, start, template, scheme, name, server, folder
):
    static(c, template)
    c.KubeSpawner.update(slug_scheme=scheme, init_containers=prepares("home", subPath=template))
    pod = await start(name, server=server)
    assert mounts(pod.spec)[HOME] == ("homes", folder)
    assert mounts(pod.spec)[f"{HOME}/course"] == ("homes", "_course")
    assert mounts(pod.spec, "prepare")["/h"][1].rstrip("/") == folder
    assert [each["name"] for each in pod.spec["initContainers"]] == [FOLDER_MAKER, "prepare"]


@pytest.mark.parametrize(
    "template", ["{username}{servername}", "{username}/{servername}", "{servername}/{username}"]
)
async def test_no_servers_name_leads_to_another_users_folder(c, start, template):
    static(c, template)
    assert mounts((await start("ada", server="m")).spec)[HOME] == ("homes", "ada")


@pytest.mark.parametrize("name", ["..", ".hidden", "a/../b"])
async def test_no_name_leads_out_of_its_own_folder(c, start, name):
    static(c, "{unescaped_username}")
    with pytest.raises(Refusal, match="cannot name a folder"):
        await start(name)


async def test_username_is_kubespawners_but_for_owners_whose_files_are_under_their_plain_name(c, start):
    c.DevPod.volumes = {"workspace": {"claim": "homes", "sub_path": "{username}"}}
    c.KubeSpawner.init_containers = prepares("home", subPath="{username}")  # with storage.type: none
    pod = await start("3dan")
    assert (
        mounts(pod.spec)["/workspace"] == mounts(pod.spec, "prepare")["/h"] == ("homes", "x-3dan---eca32e05")
    )
    earlier = AccessRecord().merged_with(AccessRecord(has_plain_folder_names=True))
    assert mounts((await start("3dan", record=earlier)).spec)["/workspace"] == ("homes", "3dan")


@pytest.mark.parametrize("made_by_kubespawner", [False, True])
async def test_a_claim_of_many_homes_is_nobodys_own(c, start, made_by_kubespawner):
    if made_by_kubespawner:
        dynamic(c, "{username}")
        c.KubeSpawner.pvc_name_template = "homes"
    else:
        static(c)
    c.DevPod.volumes = {"outputs": False}
    pod = await start("ada", z2jh_home("homes", "ada"))
    files = files_pod_manifest(pod.base, pod.workload, "key", [])["spec"]
    for seen in (mounts(pod.spec), mounts(files, "files")):
        assert {folder for claim, folder in seen.values() if claim == "homes"} - {"_course"} == {"ada"}
    assert not pod.disks[0].awaits_adoption
    for change in (check_personal, lambda disk: check_removable(disk, "workspace")):
        with pytest.raises(Refusal, match="claim of the operator's"):
            change(pod.disks[0])


async def test_kubespawners_one_claim_is_not_adopted_by_the_user_whose_name_it_bears(c, start):
    c.KubeSpawner.pvc_name_template = "homes"
    assert (await start("ada", z2jh_home("homes", "ada"))).disks[0].claim == "devpod-workspace-u1"


async def test_an_own_claim_is_adopted_at_its_sub_path_and_remembers_that(c, start):
    dynamic(c, "users/{username}")
    c.KubeSpawner.init_containers = prepares("volume-{user_server}")
    home = z2jh_home("claim-ada", "ada")
    pod = await start("ada", home)
    assert mounts(pod.spec)["/workspace"] == ("claim-ada", "users/ada")
    assert mounts(pod.spec, "prepare") == {"/h": ("claim-ada", None)}
    assert HOME not in mounts(pod.spec)

    marks = ownership(pod.disks[0], pod.person)
    adopted = home | {"metadata": home["metadata"] | marks}
    assert mounts((await start("renamed", adopted)).spec)["/workspace"] == ("claim-ada", "users/ada")
    del marks["annotations"][names.FOLDER]  # its owner has been working at its root
    assert mounts((await start("ada", adopted)).spec)["/workspace"] == ("claim-ada", None)

    new = await start("bob")
    made = claim_manifest(new.disks[0], new.person)
    assert mounts((await start("bob", made)).spec)["/workspace"] == ("devpod-workspace-u1", "users/bob")


async def test_a_copy_of_a_home_has_its_files_in_the_same_folder(c, start):
    dynamic(c, "{username}")
    pod = await start("ada", z2jh_home("claim-ada", "ada"))
    settings = pod.workload.settings
    shape = Classes(settings, {}, ()).shape_of(pod.disks[0].existing, "workspace")
    clone = claim_manifest(named_disk("copy", settings, pod.person, {}), pod.person, shape)
    on_the_clone = await start("ada", clone, workspace="copy")
    assert mounts(on_the_clone.spec)["/workspace"] == ("devpod-copy-u1", "ada")


async def test_the_charts_default_storage_leaves_no_trace_in_a_new_hub(c, start):
    dynamic(c)
    pod = await start("ada")
    assert mounts(pod.spec)["/workspace"] == ("devpod-workspace-u1", None)
    assert [v["name"] for v in pod.spec["volumes"] if not v["name"].startswith("devpod")] == []


@pytest.mark.parametrize("volumes", [{"workspace": False}, {}])
async def test_without_a_workspace_an_init_container_gets_an_empty_home(c, start, volumes):
    dynamic(c)
    c.DevPod.volumes, c.KubeSpawner.init_containers = volumes, prepares("volume-{user_server}")
    assert mounts((await start("ada", persist=False)).spec, "prepare") == {"/h": (None, None)}


async def test_a_profiles_own_home_holds_unless_the_workspace_is_scratch(c, start):
    static(c)
    overrides = {"volume_mounts": {"home": {"subPath": "{username}/course"}}}
    assert mounts((await start("ada", overrides=overrides)).spec)[HOME] == ("homes", "ada/course")
    assert mounts((await start("ada", overrides=overrides, persist=False)).spec)[HOME] == (None, None)


async def test_a_home_that_the_operator_mounts_is_the_workspace_once_that_has_its_path(c, start):
    c.KubeSpawner.volumes = {"nfs": {"name": "nfs", "persistentVolumeClaim": {"claimName": "homes"}}}
    c.KubeSpawner.volume_mounts = {"0-nfs": {"name": "nfs", "mountPath": HOME, "subPath": "{username}"}}
    c.DevPod.volumes = {"workspace": {"mount_path": HOME}}
    pod = await start("3dan")
    assert (
        (pod.disks[0].claim, pod.disks[0].sub_path)
        == mounts(pod.spec)[HOME]
        == ("homes", "x-3dan---eca32e05")
    )
