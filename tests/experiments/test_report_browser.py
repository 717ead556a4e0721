import base64
import csv
import io
import os
import shutil
import unicodedata

import pypdf
import pytest
import sentencepiece
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.color import Color
from selenium.webdriver.support.wait import WebDriverWait

from treeheap_experiments.output.terminal import cell
from treeheap_jax.storage.results import write_results

pytestmark = pytest.mark.slow

A4_WIDTH = 703  # In pixels, within the page's margins.
HOSTILE = ["<script>document.title='run'</script>", "<script>", "=1+1", "$\\frac$", "人民"]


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
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as session:
        yield session


@pytest.fixture
def show(treeheap, browser, tmp_path):
    """Opens the report of some workdirs. The browser must have nothing to complain of."""

    def show(*workdirs):
        outcome = treeheap("report", ",".join(map(str, workdirs)), f"--output={tmp_path / 'page.html'}")
        assert outcome.status == 0, outcome.err
        browser.get((tmp_path / "page.html").as_uri())

    yield show
    assert browser.get_log("browser") == []


def find(parent, selector):
    return parent.find_elements(By.CSS_SELECTOR, selector)


def resize(browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def overflow(browser):
    return browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
    )


def download(browser, table, folder):
    (link,) = find(browser, f"[data-name={table}] a[download]")
    if not link.is_displayed():
        find(browser, f"[data-name={table}] summary")[0].click()
    link.click()
    (path,) = WebDriverWait(browser, 60).until(lambda _: list(folder.glob("*.csv")))
    contents = path.read_bytes()
    path.unlink()
    return contents


def test_the_page_is_offline_and_users_text_stays_text(hostile, browser, show):
    show(hostile)
    assert browser.title == "TreeHeap report" and len(find(browser, "script")) == 1 and not find(browser, "i")
    images = find(browser, "img")
    assert len(images) > 5 and all(image.get_property("naturalWidth") > 100 for image in images)
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert "<b>one: <i>text.txt" in browser.find_element(By.ID, "different-texts").text
    flags = find(browser, "[data-name=differing_flags]")[0].text
    assert "--seed" in flags and "--depth" not in flags

    browser.execute_script(
        "const script = document.createElement('script');"
        "script.textContent = 'document.title = 1'; document.body.append(script)"
    )
    assert browser.title == "TreeHeap report"
    assert "Content Security Policy" in browser.get_log("browser")[0]["message"]


def test_the_search_finds_a_word_in_the_tree(hostile, browser, show):
    show(hostile / "<b>one")
    rows = (line.split("\t") for line in (hostile / "<b>one/tree.tsv").read_text("utf-8").splitlines())
    paths = {piece: bits for bits, piece, _ in rows}
    (box,), (result,) = find(browser, ".tree input"), find(browser, ".tree output")
    for typed, piece in [*zip(HOSTILE, HOSTILE, strict=True), ("OF", "▁of")]:
        box.clear()
        box.send_keys(typed)
        assert f"{piece} is in leaf {paths[piece]}" in result.text
        shown = find(browser, f"[data-leaf='{paths[piece]}'] .found")
        assert piece in [token.text for token in shown]  # A hidden element has no text.
    box.send_keys("zzz")
    assert "None of the tree's 64 tokens" in result.text
    assert not any(leaf.is_displayed() for leaf in find(browser, ".leaf"))
    box.send_keys(" the")
    assert "one word at a time" in result.text


def test_a_download_is_the_runs_own_csv_file(treeheap, hostile, browser, show, tmp_path):
    workdir = shutil.copytree(hostile / "<b>one", tmp_path / "run")
    results = treeheap.read(workdir)
    long = [{"token": token * 3000, "value": 1 / 3} for token in HOSTILE * 20]  # Over 2 MB.
    write_results(workdir, results | {"tables": results["tables"] | {"mine": long}})
    show(workdir)
    for name in ("topologies", "leaves"):
        assert download(browser, name, tmp_path / "downloads") == (workdir / f"{name}.csv").read_bytes()
    rows = list(csv.DictReader(io.StringIO(download(browser, "mine", tmp_path / "downloads").decode())))
    assert len(rows) == len(long) and float(rows[0]["value"]) == 1 / 3
    assert [row["token"][:5] for row in rows[1:3]] == ["<scri", "'=1+1"]


def test_a_printed_page_holds_every_row_and_column(treeheap, release, browser, show):
    workdirs = [treeheap.finished("codec"), release.workdirs / "calibration"]
    show(*workdirs)
    assert find(browser, "details.table:not([open])")
    pdf = pypdf.PdfReader(io.BytesIO(base64.b64decode(browser.print_page())))
    printed = "".join("".join(page.extract_text() for page in pdf.pages).split())
    printed = unicodedata.normalize("NFKC", printed)  # Ligatures.

    cut = 0
    for number, workdir in enumerate(workdirs, 1):
        for name, rows in treeheap.read(workdir)["tables"].items():
            parts = [
                [header.get_property("textContent") for header in find(part, "th")]
                for part in find(browser, f"#run-{number} [data-name={name}] table")
            ]
            cut += len(parts) > 1
            assert {column for part in parts for column in part} - {"row"} == set(rows[0] if rows else ())
            for columns in parts:
                lines = [
                    [cell(({"row": at} | row)[key]) for key in columns] for at, row in enumerate(rows, 1)
                ]
                lost = [line for line in [columns, *lines] if "".join("".join(line).split()) not in printed]
                assert not lost, name
    assert cut

    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    resize(browser, A4_WIDTH)
    assert overflow(browser) == 0, "A printer would shrink the page, or cut it."


def test_it_fits_a_narrow_window_and_follows_the_dark_setting(treeheap, release, browser, show):
    show(treeheap.finished("codec"), release.workdirs / "posterior", release.workdirs / "calibration")
    resize(browser, 1280)
    assert max(answer.rect["y"] + answer.rect["height"] for answer in find(browser, "#summary .answer")) < 800
    browser.execute_script("document.querySelectorAll('details').forEach(part => part.open = true)")
    resize(browser, 360)
    assert overflow(browser) == 0

    def brightness(selector, part):
        colour = Color.from_string(find(browser, selector)[0].value_of_css_property(part))
        return colour.red + colour.green + colour.blue

    for scheme, is_dark in (("light", False), ("dark", True)):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        paper = brightness("body", "background-color")
        assert (paper < brightness("body", "color")) == is_dark
        assert brightness(".headline", "background-color") != paper
