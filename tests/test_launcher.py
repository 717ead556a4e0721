"""launch.sh, among stand-ins for pip, the driver and Slurm."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NEW, OLD, LOGIN = "580.65.06", "550.54.14", ""

STAND_INS = {
    "bin/nvidia-smi": '[ -n "$DRIVER" ] && echo "$DRIVER"',
    "bin/python3": f'[ "$2" = venv ] && exec rm -rf "$4/lib"; exec "{sys.executable}" "$@"',
    ".venv/bin/treeheap": "",
    ".venv/bin/python": """
        [ "$3" = install ] || exit 0
        echo "$6" >>installed
        sleep "${PIP_SECONDS:-0}"
        [ -z "$PIP_FAILS" ] || exit 1
        case $6 in
          *cuda12*) mkdir -p .venv/lib/python/site-packages/jax_cuda12_plugin ;;
          *cuda*) mkdir -p .venv/lib/python/site-packages/jax_cuda13_plugin ;;
        esac""",
}


class Clone:
    """A clone on a machine that has only the listed programs."""

    def __init__(self, root):
        self.root = root
        for name, script in STAND_INS.items():
            self.add(name, script)
        for program in ("bash", "cat", "cksum", "dirname", "mkdir", "rm", "sleep"):
            (root / "bin" / program).symlink_to(shutil.which(program))
        for name in ("launch.sh", "pyproject.toml"):
            shutil.copy(ROOT / name, root)

    def add(self, name, script):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def start(self, driver, *arguments, **variables):
        environment = {"PATH": str(self.root / "bin"), "DRIVER": driver} | variables
        return subprocess.Popen([self.root / "launch.sh", *arguments], env=environment)

    def installs(self):
        return (self.root / "installed").read_text().split()


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path)


@pytest.mark.parametrize(
    ("driver", "flags", "extras"),
    [
        (NEW, [], [".[test,cuda]", ".[test,cuda,peers]"]),
        (NEW, ["--quick"], [".[test,cuda]"]),
        (OLD, [], [".[test,cuda12]"]),
    ],
)
def test_it_installs_one_cuda_and_the_peers_that_suit_it(clone, driver, flags, extras):
    assert clone.start(driver, "gpu_check", *flags).wait() == 0
    assert clone.installs() == extras


@pytest.mark.parametrize(
    ("nodes", "extras"),
    [
        ([NEW, LOGIN], [".[test,cuda]"]),
        ([OLD, NEW, LOGIN], [".[test,cuda12]"]),
        ([LOGIN, NEW], [".[test]", ".[test,cuda]"]),
        ([NEW, OLD], [".[test,cuda]", ".[test,cuda12]"]),
    ],
)
def test_going_back_and_forth_between_nodes_installs_nothing_again(clone, nodes, extras):
    assert all(clone.start(driver).wait() == 0 for driver in nodes * 2)
    assert clone.installs() == extras and len(list(clone.root.glob(".venv/lib/*/*/jax_cuda*"))) == 1


@pytest.mark.parametrize(("resources", "extras"), [("gpu:a100:4", ".[test,cuda12]"), ("(null)", ".[test]")])
def test_a_login_node_installs_for_the_gpus_of_its_cluster(clone, resources, extras):
    clone.add("bin/sinfo", f"echo '{resources}'")
    nodes = [LOGIN, NEW, OLD] if "gpu" in resources else [LOGIN]
    assert all(clone.start(driver).wait() == 0 for driver in nodes) and clone.installs() == [extras]


def test_an_upgrade_on_a_login_node_keeps_cuda(clone):
    assert clone.start(NEW).wait() == 0
    (clone.root / "pyproject.toml").write_text("another")
    assert clone.start(LOGIN).wait() == clone.start(NEW).wait() == 0
    assert clone.installs() == [".[test,cuda]"] * 2


@pytest.mark.parametrize("with_flock", [True, False])
def test_tasks_that_start_together_install_once(clone, with_flock):
    if with_flock and shutil.which("flock"):
        (clone.root / "bin/flock").symlink_to(shutil.which("flock"))
    tasks = [clone.start(NEW, PIP_SECONDS="1") for _ in range(4)]
    assert [task.wait() for task in tasks] == [0] * 4 and clone.installs() == [".[test,cuda]"]


def test_a_failed_install_fails_the_command_and_is_done_again(clone):
    assert clone.start(NEW, PIP_FAILS="1").wait() == 1 and clone.start(NEW).wait() == 0
    assert clone.installs() == [".[test,cuda]"] * 2


def test_a_shell_on_windows_is_sent_to_wsl(clone, capfd):
    assert clone.start(LOGIN, OSTYPE="msys").wait() == 2
    assert "WSL" in capfd.readouterr().err and not (clone.root / "installed").exists()
