#!/usr/bin/env bash
# Runs Debian 12's Arm Python on an emulated Raspberry Pi 4, with these arguments. It needs Debian 12's qemu-user-static.
set -euo pipefail
source "$(dirname "$0")/common.sh"
root=$home/arm
python=$root/debian/usr/bin/python

if ! qemu=$(command -v qemu-aarch64-static); then
    echo "Install qemu-user-static first." >&2
    exit 1
fi
if [ "$checkout/pyproject.toml" -nt "$root/installed" ]; then
    # apt gets a private, empty state, so it downloads every dependency and installs nothing on this machine.
    mkdir -p "$root"/apt/{lists,archives}/partial
    touch "$root/apt/status"
    cat >"$root/apt/settings" <<END
APT { Architecture "arm64"; Architectures { "arm64"; }; Install-Recommends "false"; Sandbox::User "$(id -un)"; };
Dir { State "$root/apt"; State::status "$root/apt/status"; Cache "$root/apt"; };
END
    apt-get -qq -c "$root/apt/settings" update
    apt-get -qq -c "$root/apt/settings" --download-only install python3.11 libstdc++6
    find "$root/apt/archives" -name '*.deb' -exec dpkg-deb --extract {} "$root/debian" \;
    install_wheels "$root/packages" --platform=manylinux{2014,_2_26,_2_27,_2_28}_aarch64
    # The tests start sys.executable, so it must be a program that this machine can run.
    printf '#!/bin/sh\nexec "%s" -cpu cortex-a72 -L "%s" -0 "%s" "%s" "$@"\n' \
        "$qemu" "$root/debian" "$python" "${python}3.11" >"$python"
    chmod +x "$python"
    touch "$root/installed"
fi

export DARKNETPY_CACHE=$root/cache
"$host_python" "$checkout/tests/platforms/compile_for_neon.py"
PYTHONPATH=$checkout:$root/packages PYTHONPYCACHEPREFIX=$root/bytecode MPLCONFIGDIR=$root/matplotlib exec "$python" "$@"
