# Shared by windows.sh and arm.sh. Each keeps its Python in its own folder, which can be deleted at any time.
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
home=${XDG_CACHE_HOME:-$HOME/.cache}/darknetpy-platforms
host_python=$checkout/.venv/bin/python

# OpenBLAS may have been told the host's processor type.
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE PYTHONDONTWRITEBYTECODE
export OPENBLAS_NUM_THREADS=1

# Install another platform's wheels into the folder $1, in the versions that .venv has. The other arguments go to pip.
install_wheels() {
    local folder=$1
    shift
    "$host_python" -m pip freeze --exclude-editable | grep '==' >"$folder.versions"
    "$host_python" -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        <"$checkout/pyproject.toml" >"$folder.wanted"
    "$host_python" -m pip install --quiet --disable-pip-version-check --target "$folder" --upgrade --only-binary :all: \
        --python-version 3.11 --constraint "$folder.versions" --requirement "$folder.wanted" pytest pytest-xdist scipy "$@"
}
