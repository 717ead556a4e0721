import string
import subprocess

import pypdf
import pytest

from treeheap_experiments.output.latex import latex_bytes

PLAIN = [r"\input{other}", "50% of a&b #1 {x}", "[3pt] a|b <i>", "* --alpha", "!` ?` ''", "$x$", "Straße"]
OTHER = ["▁the", "人民", "«þ» ąЖ 😀", "a\x1b[2J\n\nb", "^^5cend~_", string.punctuation, "\ud800"]
OTHER += ["".join(map(chr, range(0xA0, 0x180))), "–—‘’“”…"]


@pytest.fixture
def typeset(program, tmp_path):
    def text_of(*tables):
        for number, table in enumerate(tables):
            (tmp_path / f"{number}.tex").write_bytes(table)
        body = "".join(rf"\input{{{number}}}\newpage" for number in range(len(tables)))
        paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
        (tmp_path / "paper.tex").write_text(paper)
        command = program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper"
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout[-1500:]
        return "".join(page.extract_text() for page in pypdf.PdfReader(tmp_path / "paper.pdf").pages)

    return text_of


def test_figures_are_rounded_and_an_interval_takes_one_cell():
    columns = "model", "test_nll", "mean", "low", "high", "seeds_low", "seeds_high", "state_sha256"
    rows = [
        ("a_b", 5.30204, -0.03127, -0.05, -0.0125, None, None, "f"),
        ("c", 5.5, 2e-7, 0.0, 0.02, 1, 2, "f"),
    ]
    lines = latex_bytes(columns, [dict(zip(columns, row, strict=True)) for row in rows]).decode().splitlines()
    assert lines[1:] == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r"model & test nll & mean & 95\% interval & seeds 95\% interval \\",
        r"\midrule",
        r"a\_b & 5.302 & $-0.0313$ & {[}$-0.0500$, $-0.0125${]} & -- \\",
        r"c & 5.500 & $2.0 \times 10^{-7}$ & {[}0.0000, 0.0200{]} & {[}1, 2{]} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.slow
def test_users_text_compiles_and_stays_text(typeset):
    rows = [{"[a_%]": text} for text in (*PLAIN, *OTHER)]
    printed = "".join(typeset(latex_bytes(["[a_%]"], rows), latex_bytes(["empty"], [])).split())
    for text in (r"\input{other}", "50%ofa&b#1{x}", "[3pt]a|b<i>", "*--alpha", "$x$", "Straße", "U+4EBA"):
        assert text in printed
    assert "¡" not in printed and "人民".encode() in latex_bytes(["[a_%]"], rows)


@pytest.mark.slow
def test_each_table_of_a_run_is_beside_its_csv_file_and_compiles(treeheap, typeset):
    workdirs = [treeheap.finished(name) for name in ("posterior", "pyramid", "codec")]
    files = [path.with_suffix(".tex") for workdir in workdirs for path in workdir.glob("*.csv")]
    printed = typeset(*(path.read_bytes() for path in files))
    assert f"{treeheap.read(workdirs[0])['tables']['scores'][-1]['nll']:.3f}" in printed
