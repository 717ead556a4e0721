"""Writes training curves as TensorBoard event files."""

import math
import time
from contextlib import closing
from pathlib import Path

from treeheap_jax.experiments.results import Curve


def write_curve(folder: Path, curve: Curve) -> None:
    """Writes the curve in this thread, since `SummaryWriter` hangs once a full disk has ended its thread."""
    # tensorboardX imports PyTorch if that is installed, at half a gigabyte. Only runs with curves pay for it.
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import scalar

    folder.mkdir(parents=True)
    now = time.time()
    with closing(RecordWriter(str(folder / f"events.out.tfevents.{now:.0f}.treeheap"))) as writer:
        writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        for tag, values in curve._asdict().items():
            for epoch, value in enumerate(values, 1):
                if math.isfinite(value):
                    writer.write(
                        Event(wall_time=now, step=epoch, summary=scalar(tag, value)).SerializeToString()
                    )
