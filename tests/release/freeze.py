"""Writes the fixtures of a release: `python tests/release/freeze.py FOLDER`, with that release installed.

`workdirs.tar.xz` holds tiny runs of every stored kind. `interface.json` has their command lines, and what
the release's `score` answered. The fixtures of a release never change.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from treeheap_jax.storage import results
from treeheap_jax.storage.digests import file_sha256, json_sha256

TEXT = ["--max_lines=700", "--pieces=300", "--cache_dir=", "--resamples=20"]
TREE = [*TEXT, "--target_vocab=48", "--context_vocab=32", "--events=300", "--depth=2"]
SMALL = ["--dim=8", "--heads=2", "--layers=1", "--reach=2"]
TRAINED = [*SMALL, "--batch_size=512", "--candidates=64", "--noaudits"]
NETWORK = [*TEXT, *TRAINED, "--task=next", "--max_tokens=6", "--epochs=3", "--checkpoint_seconds=0"]
RUNS = {
    "posterior": ["posterior", *TREE],
    "calibration": ["calibration", *TREE, "--readers=chain", "--orders=3", "--chain_controls=none"],
    "codec": [
        *("codec", *TEXT[:-1], "--target_vocab=16", "--context_vocab=16", "--arms=compact", "--dims=4"),
        "--epochs=2",
    ],
    "sweep": ["sweep", "posterior", *TREE, "--over=alpha=0.05,3"],
    "unbroken": ["sentence", *NETWORK, "--models=tree"],
    "stopped": ["sentence", *NETWORK, "--models=tree"],
    "joined": ["sentence", *NETWORK, "--models=tree_chain", "--output_layer=path"],
    "documents": [
        *("sentence", *TEXT, *TRAINED, "--task=next", "--models=tree", "--documents=records"),
        *("--corpus=pairs.tsv", "--column=1", "--tokenizer=bytes", "--context=32", "--steps=4"),
    ],
    "probe": [
        *("probe", *SMALL, "--cache_dir=", "--resamples=20", "--task=parity", "--models=scan"),
        *("--steps=10", "--train_length=4", "--test_lengths=8", "--test_symbols=256", "--audit_tokens=256"),
    ],
    "translation": [
        *("translation", *TEXT, *TRAINED, "--corpus=pairs.tsv", "--pair=1,2", "--tokenizer=words"),
        *("--models=tree", "--epochs=2", "--beam=2"),
    ],
}
SCORING = "posterior", "calibration", "sweep", "unbroken", "joined", "documents"
PAIRS = "".join(f"{' '.join(str(n))}\t{' '.join(str(n)[::-1])}\n" for n in range(100, 300))
SCORED = "Is the Union of New York and Korea at peace?"

# TensorBoard names its files after the host. The run called `stopped` dies in its third save.
PRELUDE = """
import os, socket
from treeheap_jax.storage import snapshots
socket.gethostname = lambda: "host"
save, saves = snapshots.save, []
def dying(folder, *rest):
    saves.append(folder)
    if "stopped" in str(folder) and len(saves) == 3:
        os._exit(9)
    return save(folder, *rest)
snapshots.save = dying
from treeheap_experiments.cli import main
main()
"""


def treeheap(folder, *arguments, status=0):
    command = [sys.executable, "-P", "-c", PRELUDE, *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    assert done.returncode == status, arguments
    return done.stdout


def forget_folder(folder):
    """Makes every recorded path relative to the folder. The hashes follow."""
    for note in (path for path in Path(folder).rglob("*") if path.suffix in (".txt", ".json")):
        note.write_text(note.read_text("utf-8").replace(f"{Path(folder).resolve()}/", ""), "utf-8")
    for path in Path(folder).rglob("manifest.json"):
        manifest = json.loads(path.read_text("utf-8"))
        for name in manifest["files"]:
            manifest["files"][name] = file_sha256(path.parent / name)
        manifest["about_sha256"] = json_sha256(manifest["about"])
        path.write_text(json.dumps(manifest, indent=1), "utf-8")
    for path in sorted(Path(folder).rglob("results.json"), key=lambda path: -len(path.parts)):
        record = results.read_results(path.parent)
        del record["results_sha256"]
        record["file_sha256"] = {name: file_sha256(path.parent / name) for name in record["file_sha256"]}
        results.write_results(path.parent, record)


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
        Path(folder, "pairs.tsv").write_text(PAIRS, "utf-8")
        for name, arguments in RUNS.items():
            treeheap(folder, *arguments, f"--workdir={name}", status=9 if name == "stopped" else 0)
        query = "score", f"--text={SCORED}", "--json", "--cache_dir="
        answers = {name: json.loads(treeheap(folder, *query, f"--workdir={name}")) for name in SCORING}
        pack(folder, output / "workdirs.tar.xz")
    interface = {"runs": RUNS, "score": {"text": SCORED, "answers": answers}}
    (output / "interface.json").write_text(json.dumps(interface, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
