# Reads a startup file for a bash that has a command to run. The file cannot touch that command's input or output,
# nor keep it from running.
# Source it with the file's name in devpod_file. From a function, the file's `declare` would make locals.
devpod_started=$$
. /opt/devpod/etc/keep-command.bash
[ ! -r "$devpod_file" ] || . "$devpod_file" </dev/null >&2 || :
unset -f exec exit devpod_is_starting
unset devpod_file
