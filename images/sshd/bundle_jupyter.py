"""Packs, while the sshd image is built, what a user's image may lack of Jupyter.

    python bundle_jupyter.py FOLDER JUPYTERHUB_VERSION...

| Archive        | Holds                                                                    |
| server         | JupyterLab, with this Python, its libraries and its loader               |
| hub-MAJOR      | JupyterHub, for that server                                              |
| kernel-3.MINOR | ipykernel, for the image's own Python from that version on               |
| zmq-ABI        | The kernel's compiled parts. `abi3` serves Pythons that do not exist yet |

devpod_spawner.agent.jupyter.bundled unpacks them. This file imports nothing of ours, so that its layer stays cached.
"""

import compileall
import json
import platform
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import Distribution, distributions
from pathlib import Path

SERVER = ["jupyterlab>=4.2,<5", "jupyter-server-proxy>=4.2"]
KERNEL = "ipykernel>=6.29,<8"
# pip reads markers as the Python that runs it, so what only older ones need is named.
KERNELS = {"3.10": [KERNEL, "exceptiongroup", "typing-extensions"], "3.12": [KERNEL]}

OLD_GLIBC = ["manylinux2014", "manylinux_2_17"]
ANY_GLIBC = ["manylinux_2_28", "manylinux_2_26", *OLD_GLIBC]
# Each ABI's oldest Python. pyzmq has given up glibc 2.17, so the first four get an earlier release.
ABIS = {f"cp3{minor}": (f"3.{minor}", OLD_GLIBC) for minor in range(10, 14)} | {"abi3": ("3.12", ANY_GLIBC)}
FREE_THREADED = {f"cp3{minor}t": (f"3.{minor}", ANY_GLIBC) for minor in (14, 15)}

# The server runs no kernel, hub or language server. rfc3987-syntax would cost each start two seconds.
NOT_IN_THE_SERVER = """
    certipy cryptography debugpy ipykernel ipython jedi jupyter-lsp lark parso prompt-toolkit
    rfc3987-syntax setuptools wcwidth
"""
UNUSED_IN_THE_SERVER = """
    bin include share/jupyter/kernels etc/jupyter/*/*lsp* **/tests **/*.map **/*.pyi **/*.pyx **/*.[ch]
    jupyterlab/static jupyterlab/galata sqlalchemy/testing tornado/test
    sqlalchemy/**/*.so
"""
UNUSED_IN_PYTHON = """
    **/__pycache__ config-* distutils ensurepip idlelib lib2to3 pydoc_data site-packages sitecustomize.py test
    tkinter turtledemo venv lib-dynload/_test* lib-dynload/_tkinter* lib-dynload/_dbm* lib-dynload/_gdbm*
    lib-dynload/nis*
"""
# Their compiled parts are speed-ups, which a free-threaded Python cannot load.
UNUSED_IN_KERNELS = """
    **/*.so bin share **/tests tornado/test jedi/third_party/django-stubs jedi/third_party/typeshed/stubs
    jedi/third_party/typeshed/third_party jedi/third_party/typeshed/stdlib/2
"""


def install(folder: Path, *arguments: str) -> None:
    options = (
        "--quiet",
        "--disable-pip-version-check",
        "--no-cache-dir",
        "--no-compile",
        "--only-binary=:all:",
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "install", f"--target={folder}", *options, *arguments], check=True
    )


def target(python: str, platforms: list[str]) -> list[str]:
    return [f"--python-version={python}", *(f"--platform={each}_{platform.machine()}" for each in platforms)]


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(folder: Path) -> dict[str, Distribution]:
    return {canonical(each.name): each for each in distributions(path=[str(folder)])}


def requirements(package: Distribution) -> list[str]:
    return [each for each in package.requires or () if "extra ==" not in each]


def top_level(package: Distribution) -> set[str]:
    return {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}


def remove(folder: Path, patterns: str) -> None:
    for pattern in patterns.split():
        for path in list(folder.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)


def uninstall(folder: Path, names: str) -> None:
    for name, package in installed(folder).items():
        if name in names.split():
            remove(folder, " ".join(top_level(package)))


def keep_only_bytecode(folder: Path) -> None:
    """Half the files to unpack, and nothing to compile at a start."""
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(folder, quiet=2, legacy=True, stripdir=str(folder), invalidation_mode=unchecked)
    for compiled in folder.rglob("*.pyc"):
        compiled.with_suffix(".py").unlink()


def pack(folder: Path, into: Path) -> None:
    """Pack a folder, uncompressed: the image's layer is compressed, and a start should not wait for that twice."""
    with zipfile.ZipFile(into / f"{folder.name}.zip", "w", strict_timestamps=False) as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.write(file, file.relative_to(folder))


def build_server(work: Path, hub_versions: list[str]) -> list[Path]:
    hubs, needs = [work / f"hub-{version.split('.')[0]}" for version in hub_versions], []
    for hub, version in zip(hubs, hub_versions, strict=True):
        install(hub, "--no-deps", f"jupyterhub=={version}.*")
        needs += requirements(installed(hub)["jupyterhub"])
        remove(hub, "bin share jupyterhub/tests")

    server = work / "server"
    site = server / "site"
    install(site, *SERVER, *needs)
    uninstall(site, NOT_IN_THE_SERVER)
    remove(site, UNUSED_IN_THE_SERVER)
    # 30 MB, for language packs that this server does not have.
    for locale in site.glob("babel/locale-data/*.dat"):
        if locale.stem not in ("root", "en", "en_US"):
            locale.unlink()
    for data in ("etc", "share"):
        (site / data).rename(server / data)
    add_python(server)
    for folder in (server / "lib", site, *hubs):
        keep_only_bytecode(folder)
    for hub in hubs:
        check_server(server, hub)
    return [server, *hubs]


def check_server(server: Path, hub: Path) -> None:
    """Should a new release need something that was removed, the build fails, and no user's pod."""
    imports = (
        "jupyterhub.singleuser.extension, jupyterlab.labapp, jupyter_server_proxy, jupyter_server_terminals"
    )
    python = (server / "lib" / "ld.so", "--library-path", server / "lib", server / "bin" / "python", "-IS")
    script = f"import sys; sys.path += sys.argv[1:]; import nbconvert, {imports}"
    subprocess.run([*python, "-c", script, hub, server / "site"], check=True)


def add_python(server: Path) -> None:
    standard = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(standard, server / "lib" / standard.name, ignore_dangling_symlinks=True)
    remove(server / "lib" / standard.name, UNUSED_IN_PYTHON)
    (server / "bin").mkdir()
    shutil.copy(sys.executable, server / "bin" / "python")
    programs = [Path(sys.executable).resolve(), *server.rglob("*.so")]
    linked = subprocess.check_output(["ldd", *programs], text=True)
    for library in {Path(found) for found in re.findall(r"(/\S+) \(0x", linked)}:
        if not library.is_relative_to(server):
            shutil.copy(
                library, server / "lib" / ("ld.so" if library.name.startswith("ld-") else library.name)
            )


def build_kernel(work: Path, python: str) -> list[Path]:
    kernel = work / f"kernel-{python}"
    install(kernel, *target(python, ANY_GLIBC), *KERNELS[python])
    uninstall(kernel, "debugpy")
    packages = installed(kernel)
    index = {name: describe(package, set(packages)) for name, package in packages.items()}
    index["ipykernel"]["needs"] += [[name, None, None] for name in KERNELS[python][1:]]
    (kernel / "packages.json").write_text(json.dumps(index))
    uninstall(kernel, "psutil pyzmq")
    remove(kernel, UNUSED_IN_KERNELS)
    return [kernel]


def describe(package: Distribution, known: set[str]) -> dict[str, list]:
    """What the kernel's launcher needs in order to tell whether the image's own copy will do."""
    needs = []
    for requirement in (each.partition(";")[0] for each in requirements(package)):
        name = canonical(re.split(r"[^\w.-]", requirement)[0])
        bounds = (re.search(rf"{sign}\s*([\d.]+)", requirement) for sign in (">=?", "<"))
        if name in known:
            needs.append([name, *(bound and bound[1] for bound in bounds)])
    modules = (name.removesuffix(".py") for name in top_level(package))
    return {"modules": sorted(filter(str.isidentifier, modules)), "needs": needs}


def build_compiled(work: Path, abi: str) -> list[Path]:
    folder, abis = work / f"zmq-{abi}", [f"--abi={abi}", *([] if abi in FREE_THREADED else ["--abi=abi3"])]
    try:
        install(folder, "--no-deps", *target(*(ABIS | FREE_THREADED)[abi]), *abis, "psutil", "pyzmq>=26")
    except subprocess.CalledProcessError:
        if abi not in FREE_THREADED:
            raise
        print(f"PyPI has no wheels for {abi}, so images with that Python will need their own ipykernel.")
        return []
    remove(folder, "**/tests **/*.abi3.so" if abi in FREE_THREADED else "**/tests")
    return [folder]


def main(into: Path, hub_versions: list[str]) -> None:
    into.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        work = Path(scratch)
        builds = [
            pool.submit(build_server, work, hub_versions),
            *(pool.submit(build_kernel, work, python) for python in KERNELS),
            *(pool.submit(build_compiled, work, abi) for abi in ABIS | FREE_THREADED),
        ]
        for build in builds:
            for folder in build.result():
                pack(folder, into)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
