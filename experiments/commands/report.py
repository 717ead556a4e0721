"""`report`: one or more workdirs as a single HTML page that opens offline."""

import errno
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from treeheap_jax.errors import InputError
from treeheap_jax.settings import Settings, setting

from .. import flags
from ..page.file import NAME, write_report

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ReportConfig(Settings):
    workdir: Sequence[str] = setting(str, (), "Finished runs, or folders of them.", many=True, path=True)
    output: str | None = setting(str, None, f"The page to write. By default {NAME} in the first workdir.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, ReportConfig)


def main(values: flags.Values) -> None:
    if not values.workdir or not all(values.workdir):
        raise InputError("Name the runs' folders with --workdir.")
    config = flags.build(values, ReportConfig)
    folders = [Path(path) for path in config.workdir]
    try:
        write_report(folders, Path(config.output).expanduser() if config.output else folders[0])
    except OSError as error:
        if config.output or error.errno not in (errno.EACCES, errno.EROFS):
            raise
        _log.info("%s is read-only, so the page goes to the current folder.", folders[0])
        write_report(folders, Path.cwd())
