"""Adding labextensions/devpod-lab to JupyterLab, and to Notebook 7, which is built on it."""

from pathlib import Path

EXTENSIONS = Path(__file__).parent.with_name("labextensions")


def page_config(server):
    """The options that plugins read with `PageConfig.getOption`."""
    return server.web_app.settings.setdefault("page_config_data", {})


def load(server):
    page_config(server)["devpodPlugins"] = sorted(file.name for file in EXTENSIONS.glob("*/plugins/*.js"))
    # Extensions load in the order of their names, so the front ends have read their config, but made no routes yet.
    for point in server.extension_manager.extension_points.values():
        if hasattr(point.app, "extra_labextensions_path"):
            point.app.extra_labextensions_path = [*point.app.extra_labextensions_path, str(EXTENSIONS)]
