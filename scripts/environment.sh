# shellcheck shell=bash
# Sourced by the other scripts: finds or installs uv and a Python that Bytewax supports, and fills .venv.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=$ROOT/.tools
SUPPORTED_PYTHON='>=3.11,<3.13'
cd "$ROOT" || exit 1
export PATH=$PATH:$TOOLS/bin

fail() {
    echo "error: $*" >&2
    exit 1
}

# Fails where there is no apt, or where it would have to ask for a password.
apt_install() {
    local as_root=(env)
    command -v apt-get >/dev/null || return 1
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || return 1
        as_root=(sudo -n env)
    fi
    echo "Installing $* with apt" >&2
    "${as_root[@]}" apt-get update -qq >&2 &&
        "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >/dev/null
}

ensure_uv() {
    uv --version >/dev/null 2>&1 && return
    python3 -m pip --version >/dev/null 2>&1 || apt_install python3-pip ||
        fail "this needs uv, or pip to install it; see https://docs.astral.sh/uv/getting-started/installation/"
    echo "Installing uv into $TOOLS" >&2
    PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --upgrade --target "$TOOLS" uv >&2
    export PATH=$TOOLS/bin:$PATH
}

# Prints the folder that holds the programs of these conda-forge packages.
conda_forge() {
    uv run --quiet --no-project --script scripts/conda_forge.py "$@"
}

# Prints the path of a supported Python.
supported_python() {
    uv python find --no-project "$SUPPORTED_PYTHON" 2>/dev/null && return
    echo "Installing Python 3.12, since Bytewax supports only 3.11 and 3.12" >&2
    if uv python install --no-bin 3.12 2>/dev/null; then
        uv python find --no-project 3.12
    else
        local programs
        programs=$(conda_forge python=3.12) && echo "$programs/python3"
    fi
}

# Installs Nearflow into .venv and puts that on PATH. The arguments go to `uv sync`.
prepare() {
    unset VIRTUAL_ENV UV_PROJECT_ENVIRONMENT
    ensure_uv
    local python=.venv/bin/python
    [ -x "$python" ] || python=$(supported_python) || fail "could not install Python 3.12; install it and try again"
    [ -d .venv ] || echo "Installing Nearflow into $ROOT/.venv" >&2
    uv sync --quiet --inexact --compile-bytecode --python "$python" "$@"
    export PATH=$ROOT/.venv/bin:$PATH
}
