# Reads a startup file for a bash that has a command to run. The file cannot touch that command's input or output,
# nor keep it from running: `exec zsh` and `exit` are meant for terminals, and do nothing here.
# Source it with the file's name in devpod_file. From a function, the file's `declare` would make locals.
exec() { [ "$BASHPID" = $$ ] || builtin exec "$@"; }
exit() {
    set -- "${1-$?}"
    [ "$BASHPID" = $$ ] || builtin exit "$1"
}
[ ! -r "$devpod_file" ] || . "$devpod_file" </dev/null >&2 || :
unset -f exec exit
unset devpod_file
