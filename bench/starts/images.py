"""The images that both hubs start, each with jupyter-sshd-proxy added."""

from importlib.metadata import version
from pathlib import Path

from bench.setting import Setting
from bench.stock import shared_image

TUNED, PLAIN = "tuned", "plain"


def load_images(setting: Setting) -> dict[str, str]:
    """Load our image, whose tuning speeds up the peer as well, and one that has had none."""
    builder, hub = setting.sandbox.builder, {"JUPYTERHUB_VERSION": version("jupyterhub")}
    plain = builder.build(PLAIN, Path(__file__).with_name("Dockerfile"), builder.base(), hub)
    return {TUNED: shared_image(setting), PLAIN: shared_image(setting, plain)}
