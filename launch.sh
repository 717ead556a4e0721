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

# CUDA 13 needs driver 580. The libraries of CUDA 12 and 13 have the same paths, so a .venv holds only one.
extras=test other=
if nvidia-smi -L >/dev/null 2>&1; then
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader)
  if [ "${driver%%.*}" -ge 580 ]; then extras=test,cuda other=12; else extras=test,cuda12 other=13; fi
fi

holds_the_other_cuda() {
  [ -n "$other" ] && compgen -G "$venv/lib/*/site-packages/jax_cuda${other}_plugin" >/dev/null
}

# The stamp is written last, so an interrupted or outdated set-up is done again.
stamp="$root $extras $(cksum <"$root/pyproject.toml")"
if [ "$(cat "$venv/stamp" 2>/dev/null)" != "$stamp" ]; then
  echo "Setting up $venv (a few minutes, once)" >&2
  if holds_the_other_cuda || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -m venv --clear "$venv" >&2
  fi
  (cd "$root" && "$venv/bin/python" -m pip install --quiet --editable ".[$extras]") >&2
  echo "$stamp" >"$venv/stamp"
fi

# The benchmarks of gpu_check race PyTorch, whose libraries are those of CUDA 13.
if [ "${1:-}" = gpu_check ] && [ "$extras" = test,cuda ] && ! [[ " $* " =~ \ (--quick|--nobenchmarks|--help|-h)\  ]]; then
  (cd "$root" && "$venv/bin/python" -m pip install --quiet --editable ".[$extras,peers]") >&2
fi

export TREEHEAP_LAUNCHER=$0  # For the commands that the demo suggests.
case ${1:-} in
  test) shift; cd "$root"; exec "$venv/bin/python" -m pytest "$@" ;;
  -h | --help) exec "$venv/bin/treeheap" --help ;;
  "" | -*) exec "$venv/bin/treeheap" demo "$@" ;;
  *) exec "$venv/bin/treeheap" "$@" ;;
esac
