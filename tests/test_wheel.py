"""The built wheel is whole, and works outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
FOLDERS = PROJECT["tool"]["setuptools"]["package-dir"]


def run(*command, **options):
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build from, since files that an earlier build left in the checkout would get in."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("-m", "pip", "wheel", "--no-deps", f"--wheel-dir={folder}", source)
    (built,) = folder.glob("*.whl")
    return built


def test_it_holds_every_module_and_data_file(source, wheel):
    expected = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for package, folder in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


def test_its_command_writes_a_run_and_a_report_outside_the_checkout(wheel, treeheap, tmp_path):
    site = tmp_path / "site"
    run("-m", "pip", "install", "--no-deps", "--no-index", f"--target={site}", wheel)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    code = "import treeheap_experiments as a, treeheap_jax as b; print(a.__file__, b.__file__, sep='\\n')"
    assert [Path(file).parents[1] for file in run("-c", code, **outside).splitlines()] == [site, site]

    run(site / "bin/treeheap", *treeheap.arguments("posterior", "run"), **outside)
    run(site / "bin/treeheap", "report", "--workdir=run", "--output=page.html", **outside)
    environment = json.loads((tmp_path / "run/results.json").read_text("utf-8"))["environment"]
    assert environment["treeheap-jax"] == PROJECT["project"]["version"]
    assert "</html>" in (tmp_path / "page.html").read_text("utf-8")
