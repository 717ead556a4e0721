"""Before any work, a command checks the system and names its device. The cards are stand-ins."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from treeheap_experiments import __main__ as entry
from treeheap_jax.errors import InputError


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine with or without a card, on which nobody has chosen a platform."""

    def set_up(with_card):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {0 if with_card else 6}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)

    return set_up


@pytest.fixture
def start(tmp_path, monkeypatch, caplog):
    """Starts the devices with this stand-in for `jax.local_devices`, and gives the lines that are logged."""
    from treeheap_jax.devices import startup

    def start(local_devices):
        monkeypatch.setattr(startup, "_CARD_FILES", str(tmp_path / "nvidia[0-9]*"))
        monkeypatch.setattr(startup, "jax", SimpleNamespace(local_devices=local_devices, config=config))
        startup.start_devices()
        return caplog.messages

    config = SimpleNamespace(values={})
    caplog.set_level("INFO", "treeheap_jax")
    return start


def falling_back():
    error = RuntimeError("cuInit(0) failed")
    logging.getLogger("jax._src.xla_bridge").error("Jax plugin configuration error", exc_info=error)
    return [SimpleNamespace(platform="cpu", device_kind="cpu")]


def test_a_card_is_named(machine, start):
    machine(with_card=True)
    cards = [SimpleNamespace(platform="gpu", device_kind="NVIDIA GeForce RTX 3090")]
    assert start(lambda: cards) == ["Device: NVIDIA GeForce RTX 3090"]


def test_the_cuda_build_on_a_login_node_names_the_cpu_and_nothing_else(machine, start):
    machine(with_card=False)
    assert start(falling_back) == ["Device: CPU"]


@pytest.mark.parametrize("driver_works", [True, False])
def test_a_card_that_jax_cannot_use_is_an_error_in_its_words(machine, start, tmp_path, driver_works):
    machine(with_card=driver_works)
    if not driver_works:
        (tmp_path / "nvidia0").touch()
    with pytest.raises(InputError, match=r"JAX_PLATFORMS=cpu.*cuInit\(0\) failed"):
        start(falling_back)


def test_hiding_the_cards_chooses_the_cpu(machine, start, monkeypatch):
    machine(with_card=True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert start(falling_back) == ["Device: CPU"]


def test_a_backend_that_fails_to_start_is_one_message(start):
    def failing():
        raise RuntimeError("Unable to initialize backend 'cuda'")

    with pytest.raises(InputError, match="Unable to initialize backend 'cuda'.*JAX_PLATFORMS=cpu"):
        start(failing)


@pytest.mark.slow
@pytest.mark.cpu("JAX can use this machine's card.")
def test_a_command_refuses_a_fall_back_and_names_a_chosen_cpu_first(
    treeheap, release, machine, tmp_path, monkeypatch
):
    machine(with_card=True)
    refused = treeheap.fresh("sweep posterior", tmp_path / "run", "--over=alpha=1,2")
    assert (refused.status, refused.out, refused.err.count("\n")) == (2, "", 1)
    assert "JAX_PLATFORMS=cpu" in refused.err and not (tmp_path / "run").exists()
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    chosen = treeheap.fresh("predict", release.workdirs / "posterior", "--text=of ____ people", "--json")
    assert chosen.err.splitlines()[0] == "Device: CPU (2 JAX devices)"
    assert chosen.status == 0 and [line[0] for line in chosen.out.splitlines()] == ["{"]


@pytest.mark.parametrize(("given", "found"), [({}, "false"), ({"XLA_PYTHON_CLIENT_PREALLOCATE": "1"}, "1")])
def test_the_library_reserves_no_memory_of_a_card_unless_asked(monkeypatch, given, found):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    code = "import os, treeheap_jax; print(os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE'))"
    output = subprocess.check_output([sys.executable, "-P", "-c", code], env=os.environ | given, text=True)
    assert output.strip() == found


def test_windows_gets_one_message_that_names_wsl(monkeypatch, capsys):
    monkeypatch.setattr(entry, "sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))
    monkeypatch.setattr(entry.signals, "watch", lambda: pytest.fail("The command has begun."))
    with pytest.raises(SystemExit, match="2"):
        entry.main()
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and "WSL" in err
