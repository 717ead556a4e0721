import ast
import importlib.util
import re
import shlex
from pathlib import Path

import pytest

from treeheap_experiments import cli

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
# test_plugins.py runs the examples of extending.md.
EXAMPLES = [
    code
    for page, text in PAGES.items()
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    if page.name != "extending.md"
]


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


def test_commands_parse():
    found = re.findall(r"(?:^|`)treeheap ([a-z_]+[^`&#\n]*)", "\n".join(PAGES.values()), re.MULTILINE)
    assert len(found) >= 10
    for line in found:
        name, *arguments = shlex.split(line)
        cli.parse(
            name, [argument for argument in arguments if not argument.startswith(("--flagfile", "--plugins"))]
        )


def test_links_lead_somewhere():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./]+)[#)]", text)]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_public_names_exist():
    page = PAGES[ROOT / "docs/api.md"]
    rows = re.findall(r"^\| `([\w.]+)` \| (.*?) \| .* \|$", page, re.MULTILINE)
    rows += [("experiments", " ".join(row)) for row in re.findall(r"\[`(run_\w+)`.*? \| `(\w+)`", page)]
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
        own, row = file.parent.name, rows.get(file.parent.name, "")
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
