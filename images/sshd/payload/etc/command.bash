# The startup of `ssh HOST COMMAND` under bash.
if [ -n "$DEVPOD_BASH_ENV" ]; then BASH_ENV=$DEVPOD_BASH_ENV; else unset BASH_ENV; fi
unset DEVPOD_BASH_ENV
for devpod_file in "${BASH_ENV-}" ~/.bashrc; do
    . /opt/devpod/etc/startup.bash
done
