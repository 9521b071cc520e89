#!/usr/bin/env bash
# Runs a Windows Python under wine, with these arguments. It needs Debian's wine and wine64, and micromamba.
set -euo pipefail
source "$(dirname "$0")/common.sh"
root=$home/windows
export WINEPREFIX=$root/wine WINEDEBUG=-all LC_ALL=C.UTF-8

if ! { command -v wine && command -v micromamba; } >/dev/null; then
    echo "Install wine, wine64 and micromamba first." >&2
    exit 1
fi
if [ "$checkout/pyproject.toml" -nt "$root/installed" ]; then
    mkdir -p "$root"
    micromamba create --quiet --yes --root-prefix "$root/mamba" --prefix "$root/python" --platform win-64 \
        --override-channels --channel conda-forge python=3.11
    install_wheels "$root/packages" --platform win_amd64 colorama
    # Without these two libraries, wine does not offer to download .NET and a browser.
    WINEDLLOVERRIDES=mscoree,mshtml= wine winecfg -v win10
    touch "$root/installed"
fi

# NumPy needs Microsoft's C runtime, which comes with this Python, and that runtime needs pipes for its streams.
export WINEDLLOVERRIDES=ucrtbase=n,b WINEPATH="Z:$root/python;Z:$root/python/Library/bin"
export PYTHONPATH="Z:$checkout;Z:$root/packages" PYTHONPYCACHEPREFIX=Z:$root/bytecode DARKNETPY_CACHE=Z:$root/cache
true | wine "$root/python/python.exe" "$@" 2>&1 | cat
