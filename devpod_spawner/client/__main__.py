"""devpodctl, as `python -m devpod_spawner.client`."""

from .main import main

main()
