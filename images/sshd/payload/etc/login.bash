# Has a bash login read ~/.profile and ~/.bashrc too. Bash reads only the first of three profiles, and leaves
# ~/.bashrc to that one, so an installer that creates a profile would hide the other files.

# One of those files may source /etc/profile, and so this one.
[ "${devpod_started-}" != $$ ] || return 0
devpod_started=$$

# devpod_reads NAME FILE...: whether a line of those files sources ~/NAME.
devpod_reads() {
    local pattern="^([^#]*[[:space:];&|{])?(\\\\?\\.|source)[[:space:]]+([^[:space:]]*[/\"'])?\\$1([[:space:];&|\"']|\$)" file line
    for file in "${@:2}"; do
        [ -f "$file" ] && [ -r "$file" ] || continue
        while IFS= read -r line || [ -n "$line" ]; do
            [[ ! $line =~ $pattern ]] || return 0
        done <"$file"
    done
    return 1
}

devpod_files=()
for devpod_first in ~/.bash_profile ~/.bash_login ~/.profile; do
    [ ! -e "$devpod_first" ] || break
done
devpod_reads .bashrc "$devpod_first" ~/.profile || devpod_files+=(~/.bashrc)
[ "$devpod_first" = ~/.profile ] || devpod_reads .profile "$devpod_first" || devpod_files+=(~/.profile)
unset -f devpod_reads

# Images share a home, and `exec zsh` in one that lacks zsh would end every login.
[[ $- != *i* ]] || shopt -s execfail
for devpod_file in ${devpod_files[@]+"${devpod_files[@]}"}; do
    if [[ $- != *i* ]]; then
        . /opt/devpod/etc/startup.bash
    elif [ -r "$devpod_file" ]; then
        . "$devpod_file"
    fi
done

# `bash -lc COMMAND` reads its profile next. Only a trap can tell when that is over.
if [[ $- != *i* ]] && [ -e "$devpod_first" ] && shopt -q login_shell; then
    . /opt/devpod/etc/keep-command.bash
    trap 'devpod_is_starting || { unset -f exec exit devpod_is_starting; trap - DEBUG; }' DEBUG
fi
unset devpod_first devpod_file devpod_files
