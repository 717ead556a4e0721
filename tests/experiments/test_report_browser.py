import base64
import csv
import io
import os
import re
import shlex
import shutil
import unicodedata

import pypdf
import pytest
import sentencepiece
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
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


def chromium(program, folder):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "chromium-browser")
    switches = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    switches += " disable-component-update disable-sync disable-dev-shm-usage"
    switches += " no-sandbox" * (os.geteuid() == 0)
    for switch in [*switches.split(), f"user-data-dir={folder / 'profile'}"]:
        options.add_argument(f"--{switch}")
    options.add_experimental_option("prefs", {"download.default_directory": str(folder / "downloads")})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def firefox(program, folder):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox", "firefox-esr")
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)  # The folder that follows.
    options.set_preference("browser.download.dir", str(folder / "downloads"))
    options.set_preference("browser.download.alwaysOpenPanel", False)
    options.set_preference("network.dns.disabled", True)  # It needs no host, and so reaches none.
    return webdriver.Firefox(options, webdriver.FirefoxService(program("geckodriver")))


in_both_browsers = pytest.mark.parametrize("browser", [chromium, firefox], indirect=True)


@pytest.fixture
def browser(request, program, tmp_path):
    with getattr(request, "param", chromium)(program, tmp_path) as session:
        yield session


@pytest.fixture
def show(treeheap, browser, tmp_path):
    """Opens the report of some workdirs. The browser must have nothing to complain of."""

    def show(*workdirs):
        outcome = treeheap("report", ",".join(map(str, workdirs)), f"--output={tmp_path / 'page.html'}")
        assert outcome.status == 0, outcome.err
        browser.get((tmp_path / "page.html").as_uri())

    yield show
    assert browser.name == "firefox" or browser.get_log("browser") == []  # Firefox's driver has no log.


def find(parent, selector):
    return parent.find_elements(By.CSS_SELECTOR, selector)


def resize(browser, width):
    metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def overflow(browser):
    return browser.execute_script(
        "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
    )


def download(browser, file, folder):
    table = file.partition(".")[0]
    (link,) = find(browser, f"[data-name={table}] a[download$='{file}']")
    if not link.is_displayed():
        find(browser, f"[data-name={table}] summary")[0].click()
    link.click()

    def finished(_):  # Firefox first makes an empty file, beside one that it fills.
        paths = list(folder.glob("*"))
        return len(paths) == 1 and paths[0].name.endswith(file) and paths[0].stat().st_size and paths[0]

    path = WebDriverWait(browser, 60, ignored_exceptions=[FileNotFoundError]).until(finished)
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


@in_both_browsers
def test_the_search_finds_a_word_in_the_tree(hostile, browser, show):
    show(hostile / "<b>one")
    rows = (line.split("\t") for line in (hostile / "<b>one/tree.tsv").read_text("utf-8").splitlines())
    paths = {piece: bits for bits, piece, _ in rows}
    (box,), (result,) = find(browser, ".tree input"), find(browser, ".tree output")
    for typed, piece in [*zip(HOSTILE, HOSTILE, strict=True), ("OF", "▁of")]:
        box.clear()
        box.send_keys(typed)
        assert re.match(
            f"{re.escape(piece)}(, a piece within a word,)? is in leaf {paths[piece]}", result.text
        )
        shown = find(browser, f"[data-leaf='{paths[piece]}'] .found")
        assert piece in [token.text for token in shown]  # A hidden element has no text.
    box.send_keys("zzz")
    assert "None of the tree's 64 tokens" in result.text
    assert not any(leaf.is_displayed() for leaf in find(browser, ".leaf"))
    box.send_keys(" the")
    assert "one word at a time" in result.text


@in_both_browsers
def test_the_search_gives_the_whole_word_first(treeheap, hostile, browser, show, tmp_path):
    workdir = shutil.copytree(hostile / "two", tmp_path / "run")
    rows = "00\tgovernment\t2", "01\t▁Government\t90", "10\t▁government\t80", "11\t▁governments\t9"
    (workdir / "tree.tsv").write_text("\n".join(rows), "utf-8")
    show(workdir)
    find(browser, ".tree input")[0].send_keys("government")
    assert [link.text for link in find(browser, ".tree output a")] == [
        "▁government is in leaf 10",
        "▁Government is in leaf 01",
        "government, a piece within a word, is in leaf 00",
    ]


@in_both_browsers
def test_a_copied_command_can_be_pasted(hostile, browser, show):
    show(hostile / "<b>one")
    (button,), (box,) = find(browser, ".copyable button"), find(browser, ".tree input")
    button.click()
    WebDriverWait(browser, 10).until(lambda _: button.text == "Copied")
    box.send_keys(Keys.CONTROL, "v")
    pasted = shlex.split(box.get_property("value"))
    assert pasted[:2] == ["treeheap", "pyramid"] and pasted[-1] == "--workdir=runs/<b>one-again"
    assert f"--corpus={hostile.parent / '<i>text.txt'}" in pasted


@in_both_browsers
def test_a_download_is_the_runs_own_file(treeheap, hostile, browser, show, tmp_path):
    workdir = shutil.copytree(hostile / "<b>one", tmp_path / "run")
    results = treeheap.read(workdir)
    long = [{"token": token * 3000, "value": 1 / 3} for token in HOSTILE * 20]  # Over 2 MB.
    write_results(workdir, results | {"tables": results["tables"] | {"mine": long}})
    show(workdir)
    for file in ("topologies.csv", "leaves.csv", "leaves.tex"):
        assert download(browser, file, tmp_path / "downloads") == (workdir / file).read_bytes()
    rows = list(csv.DictReader(io.StringIO(download(browser, "mine.csv", tmp_path / "downloads").decode())))
    assert len(rows) == len(long) and float(rows[0]["value"]) == 1 / 3
    assert [row["token"][:5] for row in rows[1:3]] == ["<scri", "'=1+1"]


def test_a_printed_page_holds_every_row_and_column_of_an_open_table(treeheap, release, browser, show):
    workdirs = [treeheap.finished("codec"), release.workdirs / "calibration"]
    show(*workdirs)
    browser.execute_script("document.querySelectorAll('details.table').forEach(part => part.open = true)")
    pdf = pypdf.PdfReader(io.BytesIO(base64.b64decode(browser.print_page())))
    printed = "".join("".join(page.extract_text() for page in pdf.pages).split())
    printed = unicodedata.normalize("NFKC", printed)  # Ligatures.

    cut = 0
    for number, workdir in enumerate(workdirs, 1):
        for name, rows in treeheap.read(workdir)["tables"].items():
            parts = [
                [header.get_property("textContent") for header in find(part, "th")]
                for part in find(browser, f"#run-{number} [data-name={name}] :is(.part, .scroll:not(.wide))")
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
    assert find(browser, ".wide") and not any(part.is_displayed() for part in find(browser, ".part"))
    results = find(browser, ".scroll th.result")
    assert len(results) > 10 and all(0 <= th.rect["x"] <= 360 - th.rect["width"] for th in results)

    def brightness(selector, part):
        colour = Color.from_string(find(browser, selector)[0].value_of_css_property(part))
        return colour.red + colour.green + colour.blue

    for scheme, is_dark in (("light", False), ("dark", True)):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        paper = brightness("body", "background-color")
        assert (paper < brightness("body", "color")) == is_dark
        assert brightness(".headline", "background-color") != paper


def test_three_runs_print_on_about_ten_pages_without_its_lists_of_tokens(treeheap, browser, show):
    show(*map(treeheap.finished, ("posterior", "codec", "calibration")))
    assert len(pypdf.PdfReader(io.BytesIO(base64.b64decode(browser.print_page()))).pages) <= 13
    assert find(browser, ".leaf") and not any(leaf.is_displayed() for leaf in find(browser, ".leaf"))
