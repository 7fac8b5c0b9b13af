"""Images that users might bring, as thin layers on those that a node already holds."""

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

from sandbox.cluster.image_store import ImageStore
from sandbox.host import conda
from sandbox.host.tools import install_tools
from sandbox.images import reference
from sandbox.layout import CACHE
from sandbox.process import locked

NODE = "node1"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The first layers of the user image: Debian, and then conda's Python with torch.
DEBIAN, TORCH = 1, 2
CONDA_ENV = "/opt/miniforge/envs/research"
NEWER_PYTHON = "3.14"
MEDIA = "application/vnd.oci.image"


class ImageMaker:
    def __init__(self, sandbox):
        self._store, self._tools = ImageStore(sandbox.embedded.layout.node(NODE)), install_tools()
        self._manifest = self._read(self._store.digests(self._tools)[sandbox.images.user])
        self._config = self._read(self._manifest["config"]["digest"])

    def _read(self, digest):
        return json.loads(self._store.ctr(self._tools, "content", "get", digest))

    def make(self, name, layers, files=(), env=(), entrypoint=None):
        """`files` maps paths to a text, a folder to copy, a folder's mode, or None to delete."""
        blobs = {}

        def blob(kind, content):
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            blobs[f"blobs/{digest.replace(':', '/')}"] = data
            return {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(data)}

        layer = blob("layer.v1.tar", _tar(dict(files)))
        variables = [f"{key}={value}" for key, value in {"PATH": SYSTEM_PATH, **dict(env)}.items()]
        below = self._config["rootfs"]["diff_ids"][:layers]
        config = {
            "architecture": self._config["architecture"],
            "os": "linux",
            "config": {"Env": variables, "Entrypoint": entrypoint},
            "rootfs": {"type": "layers", "diff_ids": [*below, layer["digest"]]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{MEDIA}.manifest.v1+json",
            "config": blob("config.v1+json", config),
            "layers": [*self._manifest["layers"][:layers], layer],
        }
        image = reference(f"any-{name}")
        entry = blob("manifest.v1+json", manifest) | {"annotations": {"io.containerd.image.name": image}}
        index = json.dumps({"schemaVersion": 2, "manifests": [entry]})
        with tempfile.NamedTemporaryFile() as archive:
            archive.write(
                _tar({"oci-layout": '{"imageLayoutVersion": "1.0.0"}', "index.json": index, **blobs})
            )
            archive.flush()
            self._store.ctr(self._tools, "images", "import", archive.name)
        return image


def _tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            if isinstance(content, Path):
                archive.add(content, entry.name)
            elif isinstance(content, int):
                entry.type, entry.mode = tarfile.DIRTYPE, content
                archive.addfile(entry)
            else:
                data = os.fsencode(content or "")
                entry.size, entry.mode = len(data), 0o755
                if content is None:
                    entry.name = str(Path(entry.name).with_name(f".wh.{Path(path).name}"))
                archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def conda_environment():
    prefix = CACHE / f"python-{NEWER_PYTHON}-for-images"
    with locked(CACHE / "conda.lock"):
        if not (prefix / ".complete").exists():
            conda.install(CACHE, [f"python={NEWER_PYTHON}", "python-gil"], prefix, runs_at=Path(CONDA_ENV))
            for unused in ("include", "share", "conda-meta"):
                shutil.rmtree(prefix / unused)
            (prefix / ".complete").touch()
    return prefix


def package(site, name, version, source=""):
    return {
        f"{site}/{name}/__init__.py": f"__version__ = {version!r}\n{source}",
        f"{site}/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n",
    }


def working_images(maker):
    site = f"{CONDA_ENV}/lib/python{NEWER_PYTHON}/site-packages"
    conda_files = {
        CONDA_ENV: conda_environment(),
        # Too old for any kernel, and for this hub.
        **package(site, "tornado", "4.5"),
        **package(site, "jupyterhub", "3.0.0"),
        **package(site, "jupyterlab", "3.6.0"),
        f"{CONDA_ENV}/bin/jupyterhub-singleuser": f"#!{CONDA_ENV}/bin/python\nraise SystemExit(1)\n",
        "/etc/jupyter/jupyter_server_config.py": 'c.ServerApp.contents_manager_class = "jupytext.Manager"\n',
    }
    conda_variables = {
        "PATH": f"{CONDA_ENV}/bin:{SYSTEM_PATH}",
        "CONDA_PREFIX": CONDA_ENV,
        "LD_LIBRARY_PATH": f"{CONDA_ENV}/lib",
        "HF_HOME": "/opt/models",
        "JUPYTERHUB_SINGLEUSER_APP": "notebook.notebookapp.NotebookApp",
    }
    root_files = {
        "/root": 0o700,
        "/root/.local/bin/train": "#!/bin/sh\ncat /root/weights\n",
        "/root/weights": "heavy\n",
        **package("/root/.local/lib/python3.11/site-packages", "labtools", "1.0"),
    }
    root_variables = {"PATH": f"/root/.local/bin:{SYSTEM_PATH}"}
    # This layer has no bytecode, and torch is worth compiling only once.
    torch_variables = {"PATH": f"/opt/conda/bin:{SYSTEM_PATH}", "PYTHONPYCACHEPREFIX": "/cache/bytecode"}
    # As NVIDIA's: a greeting, a variable, and then the command.
    greeter = {"/entry.sh": '#!/bin/sh\necho "== CUDA =="\nexport FROM_ENTRYPOINT=yes\nexec "$@"\n'}
    return {
        "torch": maker.make("torch", TORCH, greeter, torch_variables, ["/entry.sh"]),
        "conda": maker.make("conda", DEBIAN, conda_files, conda_variables, ["python"]),
        "root": maker.make("root", DEBIAN, root_files, root_variables),
        "root-as-user": maker.make("root-as-user", DEBIAN, root_files, root_variables),
    }


def broken_images(maker):
    foreign = bytearray(Path("/bin/sh").read_bytes())
    foreign[18:20] = b"\xfe\xca"  # the ELF header's processor
    return {
        "no-shell": maker.make("no-shell", DEBIAN, {"/usr/bin/sh": None}),
        "no-python": maker.make("no-python", DEBIAN, {"/usr/bin/python3.11": None}),
        "foreign": maker.make("foreign", DEBIAN, {"/usr/bin/dash": bytes(foreign)}),
        "program": maker.make("program", DEBIAN, entrypoint=["python3"]),
        "swallower": maker.make("swallower", DEBIAN, entrypoint=["bash", "-c"]),
    }
