#!/usr/bin/env bash
# Sets up .venv on first use, then runs the demo, the tests, or any treeheap command.
set -euo pipefail

case $OSTYPE in
  msys* | cygwin*)
    echo "launch.sh: Windows is not supported. Use WSL, which \`wsl --install\` sets up, or Linux or macOS." >&2
    exit 2 ;;
esac

script=${BASH_SOURCE[0]}
while [ -L "$script" ]; do
  link=$(readlink "$script")
  [[ $link == /* ]] && script=$link || script=$(dirname "$script")/$link
done
root=$(CDPATH='' cd -- "$(dirname "$script")" && pwd -P)
venv=$root/.venv

find_python() {
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.15 python3.14 python3.13 python3.12 python3.11 python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "launch.sh: Python 3.11 or newer is needed. Install it, or name it in PYTHON." >&2
  exit 2
}

# The installs that serve this machine, the best first. CUDA 13 needs driver 580, and CUDA 12 runs on that too.
usable="test test,cuda test,cuda12"
if nvidia-smi -L >/dev/null 2>&1; then
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader)
  if [ "${driver%%.*}" -ge 580 ]; then usable="test,cuda test,cuda12"; else usable=test,cuda12; fi
fi

stamp() { echo "$root $1 $(cksum <"$root/pyproject.toml")"; }
is_installed() { [ "$(cat "$venv/stamp" 2>/dev/null)" = "$(stamp "$1")" ]; }
holds_cuda() { compgen -G "$venv/lib/*/site-packages/jax_cuda$1_plugin" >/dev/null; }
install() { (cd "$root" && "$venv/bin/python" -m pip install --quiet --editable ".[$1]") >&2; }

is_ready() {
  for extras in $usable; do
    if is_installed "$extras"; then return 0; fi
  done
  return 1
}

# Other machines may share this .venv, so it keeps the CUDA that it has. A cluster's login node
# installs for the GPU nodes, which often have no network, and whose driver it cannot know.
choose_extras() {
  if holds_cuda 12; then
    echo test,cuda12
  elif holds_cuda 13 && [ "$usable" != test,cuda12 ]; then
    echo test,cuda
  elif [ "${usable%% *}" = test ] && [[ $(sinfo --noheader --format=%G 2>/dev/null) == *gpu* ]]; then
    echo test,cuda12
  else
    echo "${usable%% *}"
  fi
}

# The stamp is written last, so an interrupted or outdated set-up is done again.
set_up() {
  if is_ready; then return; fi  # Another task did it while this one waited.
  echo "Setting up $venv (a few minutes, once)" >&2
  extras=$(choose_extras)
  rm -f "$venv/stamp"
  # The libraries of CUDA 12 and 13 have the same paths, so a .venv holds only one.
  if { [ "$extras" = test,cuda12 ] && holds_cuda 13; } || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -m venv --clear "$venv" >&2
  fi
  install "$extras"
  stamp "$extras" >"$venv/stamp"
}

# Runs a command under a lock, which the system releases when its holder dies. macOS has no flock command.
locked() {
  (
    if command -v flock >/dev/null; then
      flock 9
    else
      python=$(find_python)
      "$python" -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
    fi
    "$@"
  ) 9>>"$root/.venv.lock"
}

if ! is_ready; then locked set_up; fi

# The benchmarks of gpu_check race PyTorch, whose libraries are those of CUDA 13.
if [ "${1:-}" = gpu_check ] && is_installed test,cuda && ! [[ " $* " =~ \ (--quick|--nobenchmarks|--help|-h)\  ]]; then
  locked install test,cuda,peers
fi

export TREEHEAP_LAUNCHER=$0  # For the commands that the demo suggests.
case ${1:-} in
  test) shift; cd "$root"; exec "$venv/bin/python" -m pytest "$@" ;;
  -h | --help) exec "$venv/bin/treeheap" --help ;;
  "" | -*) exec "$venv/bin/treeheap" demo "$@" ;;
  *) exec "$venv/bin/treeheap" "$@" ;;
esac
