import importlib
import re
import shlex
from pathlib import Path

import pytest

from treeheap_experiments import cli

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
EXAMPLES = [code for text in PAGES.values() for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL)]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_examples_run(code, capsys):
    exec(code, {})
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed and "False" not in printed


def test_commands_parse():
    found = re.findall(r"(?:^|`)treeheap ([a-z_]+[^`&#\n]*)", "\n".join(PAGES.values()), re.MULTILINE)
    assert len(found) >= 10
    for line in found:
        name, *arguments = shlex.split(line)
        cli.parse(name, [argument for argument in arguments if not argument.startswith("--flagfile")])


def test_links_lead_somewhere():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./]+)[#)]", text)]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_public_names_exist():
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", PAGES[ROOT / "docs/api.md"], re.MULTILINE)
    assert len(rows) > 15
    for module, names in rows:
        assert set(re.findall(r"\w+", names)) <= set(dir(importlib.import_module(f"treeheap_jax.{module}")))
