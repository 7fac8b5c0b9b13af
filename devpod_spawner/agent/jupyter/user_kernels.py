"""The kernels that a user has installed for their own environments, with `python -m ipykernel install --user`."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import NamedTuple

# A word on each line. A kernel behind a wrapper, such as `conda run`, could not be asked to save its variables.
_PLAIN_KERNEL = re.compile(r"/.*/python[\d.]*t?\n(-.*\n)*-m\nipykernel(_launcher)?\n-f\n\{connection_file\}")


class UserKernel(NamedTuple):
    """Its `command` lacks the connection file."""

    name: str
    title: str
    command: list[str]
    variables: dict[str, str]

    def variables_in(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Its variables with `${NAME}` filled in, as Jupyter does it."""
        return {name: Template(value).safe_substitute(environment) for name, value in self.variables.items()}


def user_kernels(environment: Mapping[str, str]) -> list[UserKernel]:
    """Those that can run in this pod. The user's pods on other images share the folder."""
    data = environment.get("XDG_DATA_HOME") or f"{environment['HOME']}/.local/share"
    folder, found = Path(environment.get("JUPYTER_DATA_DIR") or f"{data}/jupyter", "kernels"), []
    with contextlib.suppress(OSError):
        for each in sorted(folder.iterdir()):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                spec, name = json.loads((each / "kernel.json").read_bytes()), each.name.lower()
                variables = {key: str(value) for key, value in spec.get("env", {}).items()}
                if _PLAIN_KERNEL.fullmatch("\n".join(spec["argv"])) and os.path.exists(spec["argv"][0]):
                    found.append(
                        UserKernel(name, spec.get("display_name", name), spec["argv"][:-2], variables)
                    )
    return found
