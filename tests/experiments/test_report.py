import csv
import os
import re
import shlex
import shutil

import pytest
import sentencepiece
from selenium import webdriver
from selenium.webdriver.common.by import By

import treeheap_jax
from treeheap_jax.storage.results import csv_bytes

HOSTILE = ["<script>document.title='run'</script>", "<script>", "=1+1", "$\\frac$"]


@pytest.fixture(scope="module")
def hostile(treeheap, sentences, tmp_path_factory):
    """Two runs whose tokens and paths look like markup, formulas and mathematics."""
    folder = tmp_path_factory.mktemp("hostile")
    lines = [" ".join([*HOSTILE, line]) for line in sentences]
    (folder / "<i>text.txt").write_text("\n".join(lines), encoding="utf-8")
    options = {"vocab_size": 600, "model_type": "bpe", "user_defined_symbols": HOSTILE, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=folder / "t", **options
    )
    flags = f"--corpus={folder / '<i>text.txt'}", f"--tokenizer={folder / 't.model'}"
    treeheap.results("pyramid", folder / "runs/<b>one", *flags)
    treeheap.results("posterior", folder / "runs/two", "--seed=7")
    return folder / "runs"


@pytest.fixture
def browser(tmp_path):
    chromium, driver = (
        shutil.which("chromium") or shutil.which("chromium-browser"),
        shutil.which("chromedriver"),
    )
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium and chromedriver are not on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    switches = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    switches += " disable-component-update disable-sync disable-dev-shm-usage" + " no-sandbox" * (
        os.geteuid() == 0
    )
    for switch in [*switches.split(), f"user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(f"--{switch}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.mark.slow
def test_the_page_works_in_a_browser_and_tokens_stay_text(treeheap, hostile, browser, tmp_path):
    assert treeheap("report", hostile, f"--output={tmp_path / 'page.html'}").status == 0
    browser.get((tmp_path / "page.html").as_uri())
    assert browser.title == "TreeHeap report" and not browser.find_elements(By.CSS_SELECTOR, "script, i")
    images = browser.find_elements(By.TAG_NAME, "img")
    assert len(images) == 5 and all(image.get_property("naturalWidth") > 100 for image in images)
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    differences = browser.find_element(By.ID, "differences").text
    assert "<b>one" in differences and "<i>text.txt" in differences and "--seed 0 7" in differences
    assert "--depth" not in differences
    repeats = [code.text for code in browser.find_elements(By.CSS_SELECTOR, "p.note code")]
    flagfiles = [shlex.split(line)[-1].partition("=")[2] for line in repeats if "--flagfile" in line]
    assert len(flagfiles) == 2 and all((tmp_path / name).is_file() for name in flagfiles)

    rows = [line.split("\t") for line in (hostile / "<b>one/tree.tsv").read_text("utf-8").splitlines()]
    for token in HOSTILE:
        (path,) = [bits for bits, piece, _ in rows if piece == token]
        nodes = [
            browser.find_element(By.CSS_SELECTOR, f"#run-1 [data-path='{path[:d]}']") for d in range(1, 5)
        ]
        leaf = nodes[-1].find_element(By.CLASS_NAME, "leaf")
        for node in nodes:
            assert not leaf.is_displayed()
            node.find_element(By.TAG_NAME, "summary").click()
        assert token in leaf.text.split(" ")
        for node in reversed(nodes):
            node.find_element(By.TAG_NAME, "summary").click()


def test_csv_cells_do_not_become_formulas(tmp_path):
    rows = [{"token": token, "gain": -1.5} for token in ("=1+1", "@a", "-b", "c")]
    (tmp_path / "a.csv").write_bytes(csv_bytes(["token", "gain"], rows))
    with (tmp_path / "a.csv").open(newline="") as stream:
        assert list(csv.reader(stream))[1:] == [[token, "-1.5"] for token in ("'=1+1", "'@a", "'-b", "c")]


def test_only_an_earlier_report_is_replaced(treeheap, tmp_path):
    workdir, page = treeheap.finished("codec"), tmp_path / "page.html"
    assert [treeheap("report", workdir, f"--output={page}").status for _ in range(2)] == [0, 0]
    page.write_text("my notes")
    assert treeheap("report", workdir, f"--output={page}").status == 2 and page.read_text() == "my notes"


@pytest.mark.slow
def test_demo_runs_both_halves_and_a_reader_and_its_next_commands_work(treeheap, tmp_path, monkeypatch):
    monkeypatch.delenv("TREEHEAP_LAUNCHER", raising=False)
    outcome = treeheap("demo", tmp_path := tmp_path / "my demo")
    assert outcome.status == 0 and re.search(r"\nchain: .*____.*\n", outcome.out), outcome.err
    suggested = re.findall(r"^  treeheap (.*)", outcome.out, re.MULTILINE)
    assert {line.split()[0] for line in suggested} == {"predict", "score", "embed"}
    assert [treeheap.exactly(*shlex.split(line)).status for line in suggested] == [0] * len(suggested)
    assert (tmp_path / "roots.vec").read_text("utf-8").startswith("32 16\n")
    kinds = [treeheap_jax.load(tmp_path, name).stored.kind for name in (None, "codec", "posterior")]
    assert kinds == ["reader", "codec", "posterior"]
    (run,) = treeheap.read(tmp_path / "codec")["tables"]["runs"]
    assert (run["arm"], run["dim"], run["parameters"]) == ("evidence_fold", 16, 3297)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"{run['test_nll']:.4f}" in page and "beats random ones" in page
    assert "3 checkpoint(s)" in treeheap("verify", tmp_path).out

    before = (tmp_path / "posterior/results.json").read_bytes()
    assert "--epochs was 2" in treeheap("demo", tmp_path, "--epochs=3").err
    assert (tmp_path / "posterior/results.json").read_bytes() == before


@pytest.mark.slow
def test_on_much_text_the_demo_fits_backoff(treeheap, tmp_path, monkeypatch):
    monkeypatch.setattr("treeheap_experiments.commands.demo._MOST_TOKENS_FOR_CHAIN", 1000)
    assert treeheap("demo", tmp_path).status == 0 and treeheap_jax.load(tmp_path).name == "backoff"
