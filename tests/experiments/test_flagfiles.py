import os

import pytest

from treeheap_experiments import cli


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("named", ["inner.flags", "outer.flags"])
def test_a_flagfile_in_another_encoding_is_named(treeheap, tmp_path, encoding, named):
    text = "# Café\r\n" * (encoding == "cp1252") + "--max_lines=3\r\n"
    (tmp_path / "inner.flags").write_bytes(text.encode(encoding))
    (tmp_path / "outer.flags").write_text(f"--seed=1\n--flagfile={tmp_path / 'inner.flags'}\n")
    outcome = treeheap("posterior", tmp_path / "run", f"--flagfile={tmp_path / named}")
    assert outcome.status == 2 and f"{tmp_path / 'inner.flags'} is not UTF-8" in outcome.err


def test_a_byte_order_mark_and_nesting_change_nothing_and_later_flags_win(tmp_path):
    inner, outer = tmp_path / "inner.flags", tmp_path / "outer.flags"
    inner.write_bytes("# Mine\r\n--seed=2\r\n\r\n--depth=2\r\n--column=é\r\n".encode("utf-8-sig"))
    outer.write_text(f"--seed=1\n--flagfile={inner}\n// Deeper\n--depth=3\n--events=5")
    values = cli.parse("posterior", ["--flagfile", str(outer), "--events=6"])
    assert (values.seed, values.depth, values.events, values.column) == (2, 3, 6, "é")


def test_a_flagfile_may_be_a_pipe():
    readable, writable = os.pipe()
    with open(readable), open(writable, "w") as stream:
        stream.write("--seed=5\n")
        stream.close()
        assert cli.parse("posterior", [f"--flagfile=/dev/fd/{readable}"]).seed == 5


def test_a_flagfile_that_includes_itself_is_refused(treeheap, tmp_path):
    (path := tmp_path / "loop.flags").write_text(f"--flagfile={path}\n")
    outcome = treeheap("verify", tmp_path, f"--flagfile={path}")
    assert outcome.status == 2 and f"{path} includes itself" in outcome.err
