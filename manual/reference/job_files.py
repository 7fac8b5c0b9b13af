"""docs/job-files.md, from the schema that the client reads files by."""

import yaml

from devpod_spawner.client.jobs.files.keys import JOB_SCHEMA, Schema
from manual.reference.markdown import code, prose, table


def parts() -> dict[str, object]:
    rows = (
        (code(name), _example(key), prose(key["description"]))
        for name, key in JOB_SCHEMA["properties"].items()
    )
    return {"keys": table(("Key", "Example", "Meaning"), rows)}


def _example(key: Schema) -> str:
    # In a list, YAML puts any value on one line.
    values = key.get("examples") or key["enum"]
    return code(yaml.safe_dump(values, default_flow_style=True, sort_keys=False).strip()[1:-1])
