"""Starts JAX and names its device, so that no run falls back from a GPU to the CPU unseen."""

import glob
import logging
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from ..errors import InputError

_CARD_FILES = "/dev/nvidia[0-9]*"
_TO_CHOOSE_THE_CPU = "To run on the CPU, set JAX_PLATFORMS=cpu."

_log = logging.getLogger(__name__)


def start_devices() -> None:
    """Logs the devices that JAX will use, or refuses a CPU that stands in for a card without being chosen."""
    with _complaints_of_jax() as complaints:
        try:
            devices = jax.local_devices()
        except (RuntimeError, AssertionError) as error:  # JAX asserts that JAX_PLATFORMS leaves it a device.
            cause = " ".join([*complaints, str(error)]).strip() or "it finds no such device"
            raise InputError(f"JAX cannot start its device ({cause}). {_TO_CHOOSE_THE_CPU}") from None
    on_cpu = devices[0].platform == "cpu"
    if on_cpu and not _cpu_is_chosen() and _has_a_card():
        said = f" JAX said: {' '.join(complaints)}" if complaints else ""
        raise InputError(
            "This machine has an NVIDIA GPU that JAX cannot use. Check its driver with nvidia-smi, and "
            f"install JAX for CUDA with ./launch.sh or the extra `cuda`. {_TO_CHOOSE_THE_CPU}{said}"
        )
    name = "CPU" if on_cpu else devices[0].device_kind
    _log.info("Device: %s%s", name, f" ({len(devices)} JAX devices)" if len(devices) > 1 else "")


@contextmanager
def _complaints_of_jax() -> Iterator[list[str]]:
    """Holds back JAX's warnings. Its CUDA build logs a traceback on a machine that simply has no card."""
    complaints: list[str] = []

    def hold_back(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        complaints.append(str(record.exc_info[1]) if record.exc_info else record.getMessage())
        return False

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(hold_back)
    try:
        yield complaints
    finally:
        logger.removeFilter(hold_back)


def _cpu_is_chosen() -> bool:
    """Hiding all cards is a choice too. A scheduler makes it for a job that asked for none."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
    return hidden or any(jax.config.values.get(name) for name in ("jax_platforms", "jax_platform_name"))


def _has_a_card() -> bool:
    """A broken driver leaves only the card's file, and WSL has only `nvidia-smi`."""
    if any(os.access(path, os.R_OK | os.W_OK) for path in glob.glob(_CARD_FILES)):
        return True
    program = shutil.which("nvidia-smi")
    return program is not None and subprocess.run([program, "-L"], capture_output=True).returncode == 0
