# Read by every login shell, through /etc/profile.d.

# Debian's /etc/profile has just replaced the image's PATH.
case :$PATH: in
*:/opt/devpod/bin:*) ;;
*) [ ! -r /opt/devpod/run/path ] || IFS= read -r PATH </opt/devpod/run/path ;;
esac

if [ -n "${BASH_VERSION-}" ] && [ "${BASH##*/}" = bash ]; then
    . /opt/devpod/etc/login.bash
fi
