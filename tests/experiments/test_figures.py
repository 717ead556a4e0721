"""Figures: their files, their labels, their spread over seeds, and their fonts."""

import io
import warnings

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.text import Text

from treeheap_experiments import catalog
from treeheap_experiments.output.rows import select
from treeheap_experiments.output.tables import Table
from treeheap_experiments.plotting import fonts, plots
from treeheap_experiments.running import figure_files

CHINESE = "的我们"


def draw(command, tables):
    return catalog.presentation(command).draw(tables)


def texts(drawing):
    drawing.svg()  # Ticks get their labels when they are drawn.
    return [text.get_text() for text in drawing.figure.findobj(Text) if text.get_text()]


def table(columns, *rows):
    return Table(columns.split(), rows).rows


def test_a_run_saves_each_figure_as_a_vector_that_verify_knows(treeheap):
    results = treeheap.read(workdir := treeheap.finished("posterior"))
    drawn = draw("posterior", results["tables"])
    assert list(drawn) == ["idea", "scales", "margins"]
    for name, drawing in drawn.items():
        assert {f"{name}.png", f"{name}.pdf"} <= set(results["file_sha256"])
        pdf = (workdir / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Subtype /Image" not in pdf and b"/Type3" not in pdf
        assert (drawing.pdf(), drawing.png()) == (pdf, (workdir / f"{name}.png").read_bytes())


def test_no_order_of_formats_and_no_users_style_changes_the_bytes():
    rows = table("label value low high", ("one", 1.0, 0.5, 1.25), ("two", 2.0, None, None))
    first = plots.dots(rows, "NLL", "A caption.")
    expected = first.png(), first.svg(), first.pdf()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True, "savefig.bbox": "tight"}):
        second = plots.dots(rows, "NLL", "A caption.")
        assert (second.pdf(), second.svg(), second.png()) == expected[::-1]


def test_the_joint_plot_has_each_value_its_interval_and_its_label_as_plain_text():
    rows = table("label value low high", (r"$\nonsense$", 1.0, 0.5, 1.25), ("a\x1bb", 2.0, None, None))
    drawing = plots.dots(rows, "cost in $ and $", "A caption.")
    assert {r"$\nonsense$", r"a\x1bb", "cost in $ and $"} <= set(texts(drawing))
    marks = [line.get_xydata().tolist() for line in drawing.figure.axes[0].lines]
    assert marks == [[[0.5, 0], [1.25, 0]], [[1, 0]], [[2, 1]]]


@pytest.mark.parametrize(
    "name", ["posterior", "pyramid", "numerics", "calibration", "codec", "distortion", "occurrence"]
)
def test_a_released_run_draws_the_figures_that_it_had_each_with_a_caption(treeheap, release, name):
    drawn = draw(name, treeheap.read(release.workdirs / name)["tables"])
    assert set(drawn) == {path.stem for path in (release.workdirs / name).glob("*.png")}
    for drawing in drawn.values():
        assert len(drawing.caption.split()) > 20 and drawing.caption.endswith(".")
    if name == "calibration":
        assert "kneser_ney: no tree, 8 neighbours" in texts(drawn["readers"])


def test_epochs_are_whole_and_a_band_spans_the_seeds(treeheap, release):
    tables = treeheap.read(release.workdirs / "unbroken")["tables"]
    drawing = draw("codec", tables)["training"]
    (axes,) = drawing.figure.axes
    assert {1, 2, 3, 4} <= set(axes.get_xticks()) <= set(range(6)) and "2 seeds" in drawing.caption
    corners = {tuple(corner) for corner in axes.collections[0].get_paths()[0].vertices}
    assert corners == {
        (row["epoch"], row["dev_nll"]) for row in select(tables["training"], topology="learned")
    }


def test_a_counted_rival_is_a_level_on_the_curves_own_sample_and_audits_are_in_words():
    tables = {
        "runs": table(
            "model task seed split nll sample_nll",
            ("tree", "next", 0, "dev", 3.0, 3.1),
            ("kneser_ney", "next", None, "dev", 3.5, 3.7),
        ),
        "training": table("model seed epoch dev_nll", ("tree", 0, 1, 4.0), ("tree", 0, 2, 3.1)),
        "audits": table(
            "model seed audit damage",
            ("tree", 0, "intact", 0.0),
            ("tree", 0, "levels_up_to_2", 0.25),
            ("tree", 0, "levels_down_to_3", 1.5),
        ),
        "reliability": table(
            "model seed split bin events confidence top1", ("tree", 0, "dev", 0, 5, 0.1, 0.1)
        ),
    }
    drawn = draw("sentence", tables)
    curves = {line.get_label(): list(line.get_ydata()) for line in drawn["training"].figure.axes[0].lines}
    assert curves == {"tree": [4.0, 3.1], "kneser_ney": [3.7, 3.7]}
    (axes,) = drawn["audits"].figure.axes
    bars = zip(axes.get_yticklabels(), axes.patches, strict=True)
    assert {label.get_text(): bar.get_width() for label, bar in bars} == {
        "only nodes of 4 tokens or fewer": 0.25,
        "only nodes of 8 tokens or more": 1.5,
    }


def test_a_sweeps_plot_ranks_its_finished_trials_with_their_distance_from_the_best():
    trials = table(
        "alpha trial status nll mean low high event_set best",
        (1, "a", "finished", 3.0, -1.0, -1.5, -0.75, 1, False),
        (2, "b", "failed", None, None, None, None, None, False),
        (3, "c", "finished", 2.0, 0.0, 0.0, 0.0, 1, True),
    )
    (axes,) = draw("sweep", {"trials": trials})["trials"].figure.axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["alpha = 3", "alpha = 1"]
    assert [list(line.get_xdata()) for line in axes.lines] == [[2, 2], [2], [2.75, 3.5], [3]]


@pytest.fixture
def installed(monkeypatch):
    """The font files that the machine seems to have."""
    paths = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    fonts.installed.cache_clear()
    yield paths
    fonts.installed.cache_clear()


@pytest.fixture
def chinese_tables(treeheap, release):
    tables = treeheap.read(release.workdirs / "pyramid")["tables"]
    tables["leaves"][0]["tokens"] = CHINESE
    return tables


def write_font(path, characters):
    """Each character is a triangle."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": path.stem, "styleName": "Regular", "psName": path.stem})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def missing_glyphs(drawing):
    """By matplotlib's own account."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        drawing.figure.savefig(io.BytesIO(), format="raw")
    return {str(one.message) for one in caught if "missing from" in str(one.message)}


def test_chinese_is_drawn_with_whichever_installed_fonts_have_it(installed, chinese_tables, tmp_path):
    (tmp_path / "Broken.ttf").write_text("no font")
    installed += [
        write_font(tmp_path / "Most.ttf", CHINESE[:2]),
        write_font(tmp_path / "Rest.ttf", CHINESE[2:]),
    ]
    installed += [str(tmp_path / "Broken.ttf"), write_font(tmp_path / "LastResort.ttf", CHINESE)]
    drawing = draw("pyramid", chinese_tables)["tree"]
    assert drawing.font_advice is None and not missing_glyphs(drawing)
    assert fonts.for_text(CHINESE)[0][1:] == ["Most", "Rest"]


def test_without_such_a_font_the_run_and_the_caption_name_one(installed, chinese_tables, tmp_path, caplog):
    drawing = draw("pyramid", chinese_tables)["tree"]
    assert len(missing_glyphs(drawing)) == len(CHINESE) and "fonts-noto-cjk" in drawing.caption
    figure_files("pyramid", chinese_tables)
    (warning,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert warning.startswith("tree.png") and "的" in warning and "fonts-noto-cjk" in warning


@pytest.mark.parametrize("depth", [1, 12])
def test_the_idea_keeps_long_and_odd_tokens_within_the_picture(treeheap, depth):
    words = ["$a_{$", "x" * 300, "\x1b[0m", "▁", "gap"]
    paths = ["0" * depth, "1" * depth, "1" * depth, None, None]
    tables = treeheap.read(treeheap.finished("posterior"))["tables"] | {
        "example": table(
            "chosen_from depth rank token probability is_hidden",
            *(
                (1, at, rank, word, 0.5 / rank, word == "gap")
                for at in range(depth + 1)
                for rank, word in enumerate(words, 1)
            ),
        ),
        "example_tokens": table(
            "token is_hidden path read_to alike sizes",
            *(
                (word, word == "gap", path, path and depth, words[1], "9 " * (depth + 1))
                for word, path in zip(words, paths, strict=True)
            ),
        ),
    }
    drawing = draw("posterior", tables)["idea"]
    assert {"$a_{$", r"\x1b[0m", "␣"} <= set(texts(drawing)) and "None is guessed right" in drawing.caption
    corners = np.concatenate([text.get_window_extent().get_points() for text in drawing.figure.axes[0].texts])
    assert (corners >= 0).all() and (corners <= drawing.figure.bbox.size).all()
