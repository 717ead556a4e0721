#!/usr/bin/env bash
# Sets up .venv on first use, then runs the demo, the tests, or any treeheap command.
set -euo pipefail

script=${BASH_SOURCE[0]}
while [ -L "$script" ]; do
  link=$(readlink "$script")
  [[ $link == /* ]] && script=$link || script=$(dirname "$script")/$link
done
root=$(CDPATH='' cd -- "$(dirname "$script")" && pwd -P)
venv=$root/.venv

find_python() {
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.14 python3.13 python3.12 python3.11 python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "launch.sh: Python 3.11 or newer is needed. Install it, or name it in PYTHON." >&2
  exit 2
}

extras=test
if nvidia-smi -L >/dev/null 2>&1; then extras=test,cuda; fi

# The stamp is written last, so an interrupted or outdated set-up is done again.
stamp="$root $extras $(cksum <"$root/pyproject.toml")"
if [ "$(cat "$venv/stamp" 2>/dev/null)" != "$stamp" ]; then
  echo "Setting up $venv (a few minutes, once)" >&2
  if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -m venv --clear "$venv" >&2
  fi
  (cd "$root" && "$venv/bin/python" -m pip install --quiet --editable ".[$extras]") >&2
  echo "$stamp" >"$venv/stamp"
fi

export TREEHEAP_LAUNCHER=$0  # For the commands that the demo suggests.
case ${1:-} in
  test) shift; cd "$root"; exec "$venv/bin/python" -m pytest "$@" ;;
  -h | --help) exec "$venv/bin/treeheap" --help ;;
  "" | -*) exec "$venv/bin/treeheap" demo "$@" ;;
  *) exec "$venv/bin/treeheap" "$@" ;;
esac
