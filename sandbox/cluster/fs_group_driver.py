"""A volume driver to whose volumes the kubelet applies `fsGroup` at every mount, as under `fsGroupPolicy: File`.

It is a FlexVolume, which is a script, and so costs no process. The kubelet's code for the change of ownership
is the same as for a CSI driver.
"""

import shlex
from pathlib import Path

NAME = "sandbox/folder"

# A volume's mount point, $2, has the name of its folder. $3 holds its options as JSON.
_SCRIPT = """\
#!/bin/sh
set -e
case $1 in
  init) echo '{"status": "Success", "capabilities": {"attach": false, "fsGroup": true}}'; exit ;;
  mount)
    case $3 in *'"kubernetes.io/readwrite":"ro"'*) mode=ro ;; *) mode=rw ;; esac
    mount --bind -o $mode VOLUMES/"${2##*/}" "$2" ;;
  unmount) umount "$2" ;;
  *) echo '{"status": "Not supported"}'; exit 1 ;;
esac
echo '{"status": "Success"}'
"""


def install(plugins: Path, volumes: Path) -> None:
    """Install the driver into `plugins`, which is a kubelet's `volumePluginDir`."""
    script = plugins / NAME.replace("/", "~") / Path(NAME).name
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(_SCRIPT.replace("VOLUMES", shlex.quote(str(volumes))))
    script.chmod(0o755)
