"""Training shows itself while it runs: in TensorBoard's files, and in the log."""

import re
import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from treeheap_jax.training import monitor

TREE = "--task=next", "--models=tree", "--noaudits"


def scalars(folder, tag):
    """Reads one tag's values by step, from records of a length, a checksum, an event and a checksum."""
    found = {}
    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            found.update((event.step, x.simple_value) for x in event.summary.value if x.tag == tag)
    return found


@pytest.mark.slow
def test_steps_reach_tensorboard_and_the_log_before_the_run_ends(treeheap, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "treeheap_jax")
    folder, on_disk, report = tmp_path / "tensorboard/tree-seed0", [], monitor.Monitor.report

    def looking(*arguments):
        report(*arguments)
        on_disk.append(len(scalars(folder, "steps/loss")))

    monkeypatch.setattr(monitor.Monitor, "report", looking)
    monkeypatch.setattr(monitor, "_SECONDS_BETWEEN_LINES", 0)
    epochs = treeheap.results("sentence", tmp_path, *TREE)["tables"]["training"]

    line = r"tree seed 0: step (\d+) of (\d+), loss ([\d.]+), [\d,]+ tokens a second, (\d:\d\d:\d\d) left"
    steps, totals, logged, left = zip(*re.findall(line, caplog.text), strict=True)
    assert (
        on_disk == [*map(int, steps)] and len(steps) > 4 and (steps[-1], left[-1]) == (totals[0], "0:00:00")
    )
    losses, dev = scalars(folder, "steps/loss"), scalars(folder, "steps/dev_nll")
    by_epoch = np.reshape([losses[step] for step in range(1, on_disk[-1] + 1)], (4, -1))
    assert by_epoch.mean(1) == pytest.approx([row["loss"] for row in epochs], rel=1e-5)
    assert float(logged[0]) == pytest.approx(by_epoch[0, : on_disk[0]].mean(), abs=1e-4)
    assert dev == pytest.approx({row["epoch"] * by_epoch.shape[1]: row["dev_nll"] for row in epochs})
