"""Writes the fixtures of a release: `python tests/release/freeze.py FOLDER`, with that release installed.

`workdirs.tar.xz` holds tiny runs on the default corpus. `interface.json` lists the release's modules, public
names, arguments and flags, and what its `predict` answered. The fixtures of a release never change.
"""

import hashlib
import importlib
import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from absl import flags

import treeheap_experiments
import treeheap_jax
from treeheap_experiments import cli
from treeheap_jax import codec, readers

TEXT = ["--max_lines=200", "--pieces=400", "--cache_dir="]
TREE = [*TEXT, "--target_vocab=48", "--context_vocab=32", "--events=120", "--resamples=20", "--depth=2"]
CODEC = [*TEXT, "--target_vocab=40", "--context_vocab=16", "--arms=evidence_fold", "--dims=4", "--epochs=4"]
RESUMED = [*CODEC, "--seeds=1,2", "--recipe=tuned", "--topology=learned,frequency", "--checkpoint_seconds=0"]
RUNS = {
    "posterior": ["posterior", *TREE, "--depth=4"],
    "pyramid": ["pyramid", *TREE],
    "numerics": [
        "numerics",
        *TREE,
        "--max_lines=1500",
        "--events=512",
        "--context_vocab=8",
        "--arms=compact",
    ],
    "calibration": ["calibration", *TREE, "--open_sealed"],
    # At 256 contexts `addressed` has branchings.
    "codec": ["codec", *CODEC, "--context_vocab=256", f"--arms={','.join(codec.ARMS)}"],
    "distortion": ["distortion", *CODEC],
    "occurrence": ["occurrence", *CODEC, "--events=120", "--resamples=20", "--open_sealed"],
    "unbroken": ["codec", *RESUMED],
    "stopped": ["codec", *RESUMED],
}
GAP = "the people of ____ United States."

# TensorBoard names its files after the host. The run called `stopped` dies in its last group's third save.
PRELUDE = """
import os, socket
from treeheap_jax import checkpoints
socket.gethostname = lambda: "host"
save = checkpoints.save
def dying(path, *rest):
    if "stopped" in str(path) and "frequency-tuned-seed-2/epoch-0000003" in str(path):
        os._exit(9)
    return save(path, *rest)
checkpoints.save = dying
from treeheap_experiments.cli import main
main()
"""


def treeheap(folder, *arguments, status=0):
    command = [sys.executable, "-P", "-c", PRELUDE, *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    assert done.returncode == status, arguments
    return done.stdout


def arguments_of(value):
    """Each argument's name, kind and default, as far as the default is a plain value."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    plain = (bool, int, float, str, tuple, type(None))
    return [
        [p.name, p.kind.name, repr(p.default) if isinstance(p.default, plain) else None] for p in parameters
    ]


def describe(value):
    if inspect.ismodule(value):
        own = {k: v for k, v in vars(value).items() if getattr(v, "__module__", None) == value.__name__}
    elif inspect.isclass(value):
        own = {name: getattr(value, name) for name in vars(value) if name not in ("parent", "name", "scope")}
    else:
        own = {}
    return {
        "arguments": arguments_of(value),
        "members": {name: arguments_of(member) for name, member in own.items() if not name.startswith("_")},
    }


def public_names(root):
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", (root / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    found = {}
    for short, names in rows:
        module = importlib.import_module(f"treeheap_jax.{short}")
        for name in [*re.findall(r"\w+", names), *getattr(module, "__all__", ())]:
            found[f"{module.__name__}:{name}"] = describe(getattr(module, name))
    return found


def flag_defaults(command):
    cli.command_module(command).define_flags(values := flags.FlagValues())
    return {name: None if name == "cache_dir" else values[name].default for name in sorted(values)}


def forget_folder(folder):
    """Orbax notes where it saved a checkpoint. That path is made relative, with its hash."""
    for manifest_path in Path(folder).rglob("manifest.json"):
        manifest = json.loads(manifest_path.read_text("utf-8"))
        for name in manifest["files"]:
            if name.endswith("commit_success.txt"):
                note = manifest_path.parent / name
                note.write_text(re.sub(r" /\S*/(?=\w+/\.partial/)", " ", note.read_text("utf-8")), "utf-8")
                manifest["files"][name] = hashlib.sha256(note.read_bytes()).hexdigest()
        manifest_path.write_text(json.dumps(manifest, indent=1), "utf-8")


def pack(folder, archive_path):
    forget_folder(folder)
    with tarfile.open(archive_path, "w:xz") as archive:
        for name in RUNS:
            archive.add(Path(folder, name), name, filter=anonymous)


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


def main(output):
    output.mkdir(parents=True)
    os.environ["JAX_NUM_CPU_DEVICES"] = "2"
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in RUNS.items():
            treeheap(folder, *arguments, f"--workdir={name}", status=9 if name == "stopped" else 0)
        query = ["predict", "--workdir=calibration", f"--text={GAP}", "--cache_dir="]
        answers = {name: treeheap(folder, *query, f"--reader={name}") for name in readers.READERS}
        pack(folder, output / "workdirs.tar.xz")
    interface = {
        "modules": [
            module.name
            for package in (treeheap_jax, treeheap_experiments)
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
            if not module.name.endswith("__main__")
        ],
        "names": public_names(Path(treeheap_jax.__file__).resolve().parents[1]),
        "flags": {command: flag_defaults(command) for command in cli.COMMANDS},
        "runs": RUNS,
        "predict": {"text": GAP, "answers": answers},
    }
    # One entry a line.
    sections = [
        f'"{key}": {json.dumps(value)}'
        if isinstance(value, list)
        else f'"{key}": {{\n' + ",\n".join(f' "{k}": {json.dumps(v)}' for k, v in value.items()) + "\n}"
        for key, value in interface.items()
    ]
    (output / "interface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
