# Keeps startup files from taking a bash away from its command: `exec zsh` and `exit` in them are meant for terminals.
# Both do nothing while devpod_is_starting holds. Unset them afterwards, since `exec >FILE` cannot work as a function.
exec() { { [ "$BASHPID" = $$ ] && devpod_is_starting; } || builtin exec "$@"; }
exit() {
    set -- "${1-$?}"
    { [ "$BASHPID" = $$ ] && devpod_is_starting; } || builtin exit "$1"
}
devpod_is_starting() {
    case " ${BASH_SOURCE[*]} " in
    *"/etc/startup.bash "* | *" /etc/profile " | *"/.bash_profile " | *"/.bash_login " | *"/.profile ") ;;
    *) return 1 ;;
    esac
}
