"""Laying one set of a job's options over another: flags over a job file, or a rerun's over the first request."""

from typing import Any

_MERGED_BY_KEY = ("env", "node_selector", "profile_options", "sweep")


def merge(file: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Lay the flags over a job file's options: key by key in a mapping, and by name in `data`."""
    if flags.get("profile", file.get("profile")) != file.get("profile", flags.get("profile")):
        file = {key: value for key, value in file.items() if key != "profile_options"}
    if "batch_script" in file and "batch_script" in flags:  # these came from the old script's directives
        file = file | {
            "env": {n: value for n, value in file.get("env", {}).items() if not n.startswith("SLURM_")}
        }
    merged = file | flags
    for key in _MERGED_BY_KEY:
        if key in file and key in flags:
            merged[key] = file[key] | flags[key]
    if "data" in file and "data" in flags:
        replaced = {source.get("name") for source in flags["data"]}
        merged["data"] = [source for source in file["data"] if source["name"] not in replaced] + flags["data"]
    if "sweep" in flags and "trials" in file and "trials" not in flags:
        rest = [{key: each[key] for key in each if key not in flags["sweep"]} for each in file["trials"]]
        merged["trials"] = [trial for index, trial in enumerate(rest) if trial and trial not in rest[:index]]
    if (
        "snapshot" in flags
        and "python_env" not in flags
        and isinstance(before := file.get("python_env"), dict)
    ):
        # A rerun's new code may list other packages.
        merged["python_env"] = {key: value for key, value in before.items() if key != "digest"}
    if "workdir" in flags and "snapshot" not in flags:
        merged.pop("snapshot", None)
    if flags.get("snapshot") and "workdir" not in flags:
        merged.pop("workdir", None)
    return merged
