"""Starts the bundled Jupyter, on the Python that came with it.

What it needs is set in this process alone, so kernels and terminals inherit the image's environment.
"""

import json
import os
import sys

given = json.loads(os.environ.pop("DEVPOD_SUPPLIED"))
os.environ.update(given["held_back"])
sys.path += given["path"]
# A kernel spec's `python` means this, as does "install" in JupyterLab's list of extensions.
sys.executable = given["python"]


def main():
    from jupyter_core import paths

    # The image's kernel specs, and the front ends of its widgets. This is a patch: JUPYTER_PATH would put them
    # before the user's own, and kernels would inherit it.
    if hasattr(paths, "ENV_JUPYTER_PATH"):
        paths.ENV_JUPYTER_PATH += given["data"]
    else:
        print(
            "jupyter_core has no paths.ENV_JUPYTER_PATH, so the image's kernels are not listed",
            file=sys.stderr,
        )

    from jupyterhub.singleuser.extension import JupyterHubSingleUser

    JupyterHubSingleUser.serverapp_class = tolerant_server_class()
    return JupyterHubSingleUser.launch_instance()


def tolerant_server_class():
    from jupyter_server import serverapp
    from traitlets.config import Config
    from traitlets.utils.importstring import import_item

    class ServerApp(serverapp.ServerApp):
        """A server that skips a manager class of the image's, such as jupytext's, which it cannot import.

        Only managers: without an authorizer that the operator has named, the server should not start.
        """

        def update_config(self, config):
            for section in (each for each in config.values() if isinstance(each, Config)):
                for name, value in list(section.items()):
                    if name.endswith("_manager_class") and isinstance(value, str):
                        try:
                            import_item(value)
                        except ImportError:
                            self.log.warning("The supplied Jupyter has no %s, so %s is left out", value, name)
                            del section[name]
            super().update_config(config)

    return ServerApp


sys.exit(main())
