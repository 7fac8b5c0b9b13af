"""A package index that pip and uv can use: wheels in the layout of PEP 503, served over HTTP."""

import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class PackageIndex:
    def __init__(self, folder):
        self.folder, self.url, self.requests = folder, "", []

    def add(self, name, version, *needs):
        """Its module has `VERSION`, and its program of the same name prints that."""
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": f"VERSION = {version!r}\ndef main():\n    print({name!r}, VERSION)\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {each}\n" for each in needs),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in (*files, f"{info}/RECORD"))
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path := self.folder / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(file, text)
        return path

    def was_asked_for(self, name):
        return any(path.startswith(f"/{name}/") for path in self.requests)


@contextmanager
def package_index(folder, address="127.0.0.1"):
    index = PackageIndex(folder)

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            index.requests.append(self.path)

    with ThreadingHTTPServer((address, 0), partial(Handler, directory=folder)) as server:
        index.url = f"http://{address}:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield index
        finally:
            server.shutdown()
