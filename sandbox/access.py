"""How to reach a running demo, embedded or not."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from sandbox.control import NotRunning

_FILE = "access.json"


@dataclass(frozen=True)
class Access:
    """The addresses and files by which a demo is used."""

    url: str  # with the base path, and no slash at the end
    github_url: str
    namespace: str
    kubeconfig: Path
    path: Path  # the folder with kubectl and helm

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f"{_FILE}.partial"
        partial.write_text(json.dumps(asdict(self), default=str))
        partial.replace(folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            saved = json.loads((folder / _FILE).read_text())
        except FileNotFoundError:
            raise NotRunning from None
        return cls(**{**saved, "kubeconfig": Path(saved["kubeconfig"]), "path": Path(saved["path"])})
