"""A job's data: staged by an init container, or mounted from a claim that the operator allows."""

import json
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from devpod_spawner.core import names
from devpod_spawner.core.api.requests import DataSource
from devpod_spawner.core.errors import Refusal, about, quoted
from devpod_spawner.core.manifests.parts import agent_container, claim_volume, from_field, set_env
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj, amounts
from devpod_spawner.core.pods.diagnosis import STAGER
from devpod_spawner.core.storage.disks import Disk
from devpod_spawner.core.units import GIB, as_quantity
from devpod_spawner.core.users.people import is_open_to


def add_data(spec: Obj, workload: Workload, sources: Sequence[DataSource], claims: Mapping[str, Obj]) -> None:
    main, folder = spec["containers"][0], workload.settings.volumes["data"].mount_path
    staged = []
    for index, source in enumerate(sources):
        with about(f"data.{index}"):
            if any(source.name == earlier.name for earlier in sources[:index]):
                raise Refusal("bad_data", f"Two data entries are named {source.name}. Rename one.")
            if (source.url is None) == (source.claim is None):
                raise Refusal("bad_data", f"The data {source.name} needs either a url or a claim.")
            if source.claim is not None:
                _check_claim(source, workload, claims)
                volume = claim_volume(spec, source.claim, f"devpod-data-{index}")
                main["volumeMounts"].append(
                    {"name": volume, "mountPath": f"{folder}/{source.name}", "readOnly": True}
                )
            else:
                _check_url(source)
                staged.append(
                    {"path": f"{folder}/{source.name}", **source.model_dump(exclude={"name", "claim"})}
                )
    if staged:
        if not (disk := workload.writable_disk("data")):
            raise Refusal(
                "bad_data",
                "This hub has no writable data disk to stage into. Tell your administrator.",
                "data",
            )
        main["env"].append(from_field("DEVPOD_LAUNCH", f"metadata.labels['{names.LAUNCH}']"))
        spec["initContainers"].append(stager := _stager(main, workload, staged))
        if disk.sub_path:
            # The kubelet follows a link to anywhere on the claim, and the user can change that link.
            set_env(stager, {"DEVPOD_ONE_COPY": "1"})
        else:
            _mount_own_copies(main, disk, [source.name for source in sources if source.url])


def _mount_own_copies(main: Obj, disk: Disk, staged: Sequence[str]) -> None:
    """Mount the staged copy that the stager links to this launch, which later jobs then leave as it is."""
    volume = next(mount["name"] for mount in main["volumeMounts"] if mount["mountPath"] == disk.path)
    for name in staged:
        uses = PurePosixPath(".devpod-staging", name, "uses")
        main["volumeMounts"].append(
            {"name": volume, "mountPath": f"{disk.path}/{name}", "subPathExpr": f"{uses}/$(DEVPOD_LAUNCH)"}
        )


def _check_claim(source: DataSource, workload: Workload, claims: Mapping[str, Obj]) -> None:
    listed = workload.settings.jobs.data_claims
    open_to_them = [claim for claim, groups in listed.items() if is_open_to(groups, workload.person.groups)]
    if source.claim not in open_to_them:
        offer = (
            f"You may use: {', '.join(open_to_them)}." if open_to_them else "Your administrator can list it."
        )
        raise Refusal(
            "not_allowed", f"The claim {quoted(source.claim or '')} is not on offer as data. {offer}"
        )
    if source.claim not in claims:
        raise Refusal(
            "disk_unavailable", f"The claim {source.claim} does not exist. Tell your administrator."
        )
    if source.sha256 or source.endpoint:
        raise Refusal("bad_data", "sha256 and endpoint go with a url, not with a claim. Leave them out.")


def _check_url(source: DataSource) -> None:
    try:
        url, endpoint = urlsplit(source.url or ""), urlsplit(source.endpoint or "https://s3")
        known = url.scheme in ("s3", "ssh", "http", "https") and url.hostname and url.port != 0
    except ValueError:
        known = False
    if not known or url.netloc.startswith("-") or (url.hostname or "").startswith("-"):
        raise Refusal(
            "bad_data", "A data url looks like s3://bucket/prefix, ssh://user@host/path or https://host/file."
        )
    if url.password or endpoint.password:
        raise Refusal(
            "bad_data", "A password in an address would be kept in the history. Use `devpodctl secret set`."
        )
    if url.scheme.startswith("http") != bool(source.sha256):
        raise Refusal("bad_data", "An http or https url needs its file's sha256, and other urls take none.")
    if source.endpoint and not (
        url.scheme == "s3" and endpoint.scheme in ("http", "https") and endpoint.hostname
    ):
        raise Refusal(
            "bad_data", "An endpoint goes with an s3:// url, and looks like https://minio.example.org:9000."
        )


def _stager(main: Obj, workload: Workload, staged: list[Obj]) -> Obj:
    settings = workload.settings
    paths = (settings.volumes["data"].mount_path, settings.home, "/tmp")
    stager = agent_container(STAGER, main, settings)
    stager["volumeMounts"] += [mount for mount in main["volumeMounts"] if mount["mountPath"] in paths]
    # It holds the source's listing: about 1 GiB for a million files.
    most = max(GIB, amounts(main["resources"]["limits"])["memory"])
    stager["resources"]["limits"]["memory"] = as_quantity("memory", most)
    # The operator's variables too: a lab's proxy or S3 settings are among them.
    stager |= {"command": ["devpod-agent", "stage"], "env": list(main["env"]), "envFrom": main["envFrom"]}
    set_env(stager, {"DEVPOD_DATA": json.dumps(staged)})
    return stager
