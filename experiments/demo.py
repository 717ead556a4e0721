"""`demo`: both published results at their published sizes, and one page that shows them."""

from . import cli, codec, flags, posterior, report, sweep
from .flags import Config
from .results import new_results
from .workdir import open_workdir, workdir_path

_CODEC_TARGETS, _CODEC_CONTEXTS = 512, 1024


def define_flags(values: Config) -> None:
    flags.define_posterior(values, "demo")
    flags.define_epochs(values)


def main(config: Config) -> None:
    flags.check_posterior(config)
    root = workdir_path(config.workdir)
    smaller = {
        "target_vocab": min(config.target_vocab, _CODEC_TARGETS),
        "context_vocab": 1 << (min(config.context_vocab, _CODEC_CONTEXTS).bit_length() - 1),
    }
    steps = {
        "posterior": _inherit(config, "posterior", [], workdir=str(root / "posterior")),
        "codec": _inherit(
            config, "codec", ["--arms=evidence_fold", "--dims=16"], workdir=str(root / "codec"), **smaller
        ),
    }
    sweep.check_flags(steps["codec"])  # Refuse now what would be refused minutes from now.
    for name, step in steps.items():
        with open_workdir(step.workdir, step.overwrite) as workdir:
            workdir.admit(new_results(name, flags.recorded(step)))
    posterior.main(steps["posterior"])
    codec.main(steps["codec"])
    report.write_report([root / name for name in steps], root)


def _inherit(config: Config, command: str, arguments: list[str], **values: object) -> Config:
    """A command's flags, with the values of those that `demo` has too."""
    step = cli.parse(command, arguments)
    for name in set(config) & set(step):
        step[name].value = values.get(name, config[name].value)
    return step
