import ast
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from treeheap_experiments import catalog, cli, flags
from treeheap_experiments.sweeps import grid

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text("utf-8")
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))
}
FLAGFILES = sorted(ROOT.glob("docs/flags/*"))
# test_plugins.py runs the examples of extending.md, test_new_experiment.py those of code.md, and the
# tutorial has its own test.
EXAMPLES = [
    code
    for page, text in PAGES.items()
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    if page.name not in ("code.md", "extending.md", "tutorial.md")
]


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def sections(page):
    """The text under each of a page's headings, by the heading's anchor."""
    prose = re.sub(r"```.*?```", "", PAGES[page], flags=re.DOTALL)
    _, *parts = re.split(r"^#+ (.*)\n", prose, flags=re.MULTILINE)
    return dict(zip(map(anchor, parts[::2]), parts[1::2], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_run(code, capsys, tmp_path, monkeypatch, treeheap):
    monkeypatch.chdir(tmp_path)
    if "runs/demo" in code:
        assert treeheap("demo", "runs/demo", "--pieces=6000", "--target_vocab=512").status == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    exec(code, {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed and "False" not in printed


@pytest.mark.slow
def test_the_tutorial_runs_on_a_file_of_ones_own(corpus_file, treeheap, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copy(corpus_file, "my.txt")
    page = PAGES[ROOT / "docs/tutorial.md"]
    script = "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL))
    # The flagfile that the page writes gets smaller sizes. All else runs as it stands.
    small = "--target_vocab=256", "--context_vocab=128", "--events=300", "--resamples=50"
    script = script.replace("\nEND\n", "\n".join(["", *small, "END", ""]))
    done = subprocess.run(["bash", "-euc", script], capture_output=True, encoding="utf-8", timeout=1800)
    assert done.returncode == 0, done.stderr
    assert Path("my.txt").read_bytes() == corpus_file.read_bytes()
    trials = treeheap.read(Path("runs/sweep"))["tables"]["trials"]
    assert [trial["status"] for trial in trials] == ["finished"] * 6
    assert {row["model"] for row in treeheap.read(Path("runs/mine"))["tables"]["runs"]} == {"tree", "window"}
    assert "chain" in Path("runs/report.html").read_text("utf-8")

    notebook = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), notebook)
    printed = capsys.readouterr().out
    assert "▁United" in printed and "nan" not in printed.lower().split()
    in_order, shuffled = notebook["scores"].total_nll
    assert in_order < shuffled


@pytest.mark.parametrize("path", FLAGFILES, ids=lambda path: path.stem)
def test_a_flagfile_is_valid_for_its_command(path):
    command = path.stem.split("-")[0]
    assert f"treeheap {command} --flagfile=docs/flags/{path.name}\n" in path.read_text("utf-8")
    values = cli.parse(command, [f"--flagfile={path}"])
    assert values.workdir == f"runs/{path.stem}"
    experiment = catalog.experiment(values.command if command == "sweep" else command)
    flags.build(values, experiment.config)  # It refuses a bad value.
    if command == "sweep":
        assert grid.parse_axes(experiment, values, values.over)


def test_flagfiles_and_pages_name_each_other():
    linked = {name for text in PAGES.values() for name in re.findall(r"\]\(flags/(.*?)\)", text)}
    assert linked == {path.name for path in FLAGFILES}
    for path in FLAGFILES:
        page, section = re.match(r"# For (.*)#(.*)", path.read_text("utf-8")).groups()
        assert f"](flags/{path.name})" in sections(ROOT / page)[section], path


def test_each_section_of_the_results_with_figures_has_a_flagfile():
    measured = {
        name: text
        for name, text in sections(ROOT / "docs/results.md").items()
        if re.search(r"\d\.\d{3}", text)
    }
    assert "readers" in measured
    assert [name for name, text in measured.items() if "](flags/" not in text] == []


def test_the_headline_figures_stand_on_the_pages_that_they_link_to():
    rows = re.findall(
        r"^\| \[.*?\]\((.*?)#(.*)", sections(ROOT / "README.md")["where-does-the-tree-help"], re.MULTILINE
    )
    assert rows
    for page, row in rows:
        figures, measured = (set(re.findall(r"\d+\.\d+", text)) for text in (row, PAGES[ROOT / page]))
        assert figures and figures <= measured, row


def test_commands_parse():
    found = re.findall(r"(?:^|`)treeheap ([a-z_]+[^`&#\n]*)", "\n".join(PAGES.values()), re.MULTILINE)
    assert len(found) >= 10
    for line in found:
        name, *arguments = shlex.split(line)
        cli.parse(
            name, [argument for argument in arguments if not argument.startswith(("--flagfile", "--plugins"))]
        )


def test_links_lead_somewhere():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./#-]+)\)", text)]
    assert links
    for page, link in links:
        path, _, section = link.partition("#")
        target = Path(os.path.normpath(page.parent / path)) if path else page
        assert target.exists() and (not section or section in sections(target)), f"{link} in {page.name}"


def test_the_public_names_exist():
    page = PAGES[ROOT / "docs/api.md"]
    rows = re.findall(r"^\| `([\w.]+)` \| (.*?) \| .* \|$", page, re.MULTILINE)
    subjects = re.findall(r"`(\w+)`", re.search("likewise for (.*)", page)[1])
    rows += [("experiments", f"run_{name} {name.title()}Config") for name in ("pyramid", *subjects)]
    assert len(rows) > 25
    for module, names in rows:
        assert set(re.findall(r"\w+", names)) <= set(dir(importlib.import_module(f"treeheap_jax.{module}")))


def test_each_folder_imports_only_what_the_map_allows():
    library = ROOT / "treeheap_jax"
    folders = {path.parent.name for path in library.glob("*/__init__.py")}
    rows = dict(re.findall(r"^\| `(\w+)/` \| .*? \|(.*)\|$", PAGES[ROOT / "docs/code.md"], re.MULTILINE))
    assert set(rows) == folders
    for file in library.rglob("*.py"):
        package, imported = ".".join(file.relative_to(ROOT).parts[:-1]), set()
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                imported |= {f"{source}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
        assert not [name for name in imported if name.startswith(("absl", "treeheap_experiments"))], file
        own = file.relative_to(library).parts[0]
        row = rows.get(own, "")
        takes_all = "all of the above" in row or file == library / "__init__.py"
        allowed = folders if takes_all else {own, *re.findall(r"`(\w+)`", row)}
        used = {name.split(".")[1] for name in imported if name.startswith("treeheap_jax.")}
        assert used & folders <= allowed, file


def test_the_library_names_no_flag_and_asks_for_the_device_in_one_place():
    sources = {
        file.name + " in " + file.parent.name: file.read_text("utf-8")
        for file in ROOT.glob("treeheap_jax/**/*.py")
    }
    assert [name for name, text in sources.items() if "default_backend" in text] == ["choices.py in devices"]
    flags = {flag for command in cli.COMMANDS for flag in cli.parse(command, [])}
    assert [(name, flag) for name, text in sources.items() for flag in flags if f"--{flag}" in text] == []
