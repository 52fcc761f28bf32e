#!/bin/sh
# Create .venv with the Python version in .python-version, whatever `python3` is.
# Order: $PYTHON, an interpreter on PATH, then one that uv finds or downloads.
set -eu
cd "$(dirname "$0")/.."
version=$(cat .python-version)

has_version() {
    "$1" -c "import sys; sys.exit('%d.%d' % sys.version_info[:2] != '$version')" 2>/dev/null
}

find_interpreter() {
    if [ -n "${PYTHON:-}" ]; then
        has_version "$PYTHON" && echo "$PYTHON"
        return
    fi
    for candidate in "python$version" python3 python; do
        has_version "$candidate" && echo "$candidate" && return
    done
    uv=uv
    if ! command -v uv >/dev/null; then
        python3 -m pip install --quiet --target "$uv_directory" uv >&2 || return
        uv=$uv_directory/bin/uv
    fi
    "$uv" python find --system "$version" 2>/dev/null ||
        { "$uv" python install --no-bin "$version" >&2 && "$uv" python find --system "$version"; }
}

if has_version .venv/bin/python && .venv/bin/python -m pip --version >/dev/null 2>&1; then
    exit 0
fi
uv_directory=$(mktemp -d)
trap 'rm -rf "$uv_directory"' EXIT
if ! interpreter=$(find_interpreter); then
    echo "error: Python $version is required, and none was found${PYTHON:+ at PYTHON=$PYTHON}." >&2
    echo "Install it (https://www.python.org/downloads/, or: uv python install $version), then run make again." >&2
    echo "To select an interpreter, run: make PYTHON=/path/to/python$version" >&2
    exit 2
fi
if [ -e .venv ]; then
    backup=$(mktemp -d .venv.backup-XXXX)
    echo "Moving .venv, which lacks Python $version or pip, to $backup" >&2
    mv .venv "$backup"
fi
"$interpreter" -m venv .venv
