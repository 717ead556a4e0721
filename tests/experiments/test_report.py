import copy
import csv
import dataclasses
import html
import re
import shlex
import shutil

import pytest

import treeheap_jax
from treeheap_experiments import catalog
from treeheap_experiments.explanations import COMMON, Glossary
from treeheap_experiments.findings import Contest
from treeheap_experiments.output.rows import mean_of, select
from treeheap_experiments.output.wording import Lead
from treeheap_experiments.page import joint, tables
from treeheap_experiments.page.conclusion import conclusion_of
from treeheap_experiments.page.section import section_of
from treeheap_jax.storage.results import csv_bytes
from treeheap_jax.storage.runs import read_run

slow = pytest.mark.slow
RELEASED = ["posterior", "pyramid", "numerics", "calibration", "codec", "distortion", "occurrence"]
# Each run, and the table and column that hold the NLL of its headline rows.
RUNS = [
    pytest.param(("posterior",), "scores", "nll"),
    pytest.param(("codec",), "runs", "test_nll"),
    pytest.param(("pyramid",), "topologies", "total_gain", marks=slow),
    pytest.param(("calibration",), "readers", "nll", marks=slow),
    pytest.param(("distortion",), "parts", "total", marks=slow),
    pytest.param(("occurrence",), "arms", "nll", marks=slow),
    pytest.param(("sentence", "--seeds=1,2", "--events=100000"), "runs", "nll", marks=slow),
    pytest.param(("sentence", "--task=next"), "runs", "nll", marks=slow),
    pytest.param(("translation",), "runs", "nll", marks=slow),
    pytest.param(("sweep posterior", "--over=alpha=0.05,3"), "trials", "nll", marks=slow),
]


def answer_of(run):
    return catalog.presentation(run.results["experiment"]).answer(run)


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def first_screen(page):
    return words(re.search('<header id="summary">.*?</header>', page, re.DOTALL)[0])


@pytest.fixture
def report(treeheap, tmp_path):
    def page(*workdirs):
        outcome = treeheap("report", ",".join(map(str, workdirs)), f"--output={tmp_path / 'page.html'}")
        assert outcome.status == 0, outcome.err
        return (tmp_path / "page.html").read_text("utf-8")

    return page


def assert_everything_is_explained(section):
    for layout in [section.main, *section.tables]:
        columns = list(layout.rows[0])
        caption, meanings = section.explanations.of_table(layout.name)
        assert caption and set(columns) <= set(meanings), layout.name
        for column in {"arm", "reader", "audit"} & set(columns):
            names = {re.sub(r"(?<=_)\d+", "N", row[column]) for row in layout.rows}
            assert {f"`{name}`" for name in names} <= layout.legend.keys(), layout.name
    assert all(drawing.caption for drawing in section.figures.values())


@pytest.mark.parametrize(("command", "table", "column"), RUNS, ids=str)
def test_the_first_screen_has_the_question_the_text_and_the_answer(treeheap, report, command, table, column):
    section = section_of("run", read_run(workdir := treeheap.finished(*command)))
    assert_everything_is_explained(section)
    rows = select(section.run.results["tables"][table], **section.answer.headline[table])
    summary = first_screen(report(workdir))
    assert f"{abs(mean_of(rows, column)):.3f}" in summary and "?" in summary
    text = (
        "letters.tsv, translated from its side 1 to its side 2 (2,"
        if "translation" in command
        else "addresses.txt (1,500 lines"
    )
    assert text in summary and "every tenth" in summary
    assert "Only the 96 commonest" in summary or command[0] not in ("posterior", "calibration")
    (layout,) = [one for one in [section.main, *section.tables] if one.name == table]
    assert len(layout.marked) == len(rows) and section.main.marked


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_run_is_explained_and_its_claims_are_worded_anew(release, name):
    section = section_of(name, read_run(release.workdirs / name))
    assert_everything_is_explained(section)
    assert "State of the Union" in section.text.description
    stored = section.run.results["claims"].values()
    expected = [{True: "holds", False: "fails"}[claim["holds"]] for claim in stored]
    assert [verdict for verdict, _ in section.claims] == expected
    for _, statement in section.claims:
        assert "The claim needs" in statement
        assert name != "codec" or statement.startswith("On test")


def test_a_claim_gives_the_measured_value_before_its_threshold(report, release):
    assert re.search(
        r"fails On dev, at K = 16, m = 4, the learned tree's NLL is 0.008 \[-0.077, 0.086\] higher than "
        r"that of random trees \(the interval includes zero\). The claim needs it at least 0.02 lower",
        words(report(release.workdirs / "posterior")),
    )


def test_the_terminal_and_the_page_word_a_run_alike(treeheap, report, tmp_path):
    printed = " ".join(treeheap("posterior", tmp_path / "run").out.replace("`", "").split())
    page = report(tmp_path / "run")
    openings = r'p class="(?:answer|details|scoring)"|article>\s*<h2|li><b[^>]*>\w+</b> <span'
    shown = re.findall(f"<(?:{openings})>(.*?)</(?:p|h2|span)>", page)
    assert len(shown) == 9 and [text for text in map(words, shown) if text not in printed] == []
    margin = treeheap.read(tmp_path / "run")["claims"]["margin_at_16"]["mean"]
    assert re.search(rf"K = 16, m = 4, .* is {abs(margin):.3f} \[.* at least 0.02", printed)


def test_a_network_of_the_second_release_is_explained_without_audits_or_a_rival(second_release):
    section = section_of("run", read_run(second_release.workdirs / "unbroken"))
    assert_everything_is_explained(section)
    (run,) = section.run.results["tables"]["runs"]
    assert (
        section.answer.verdict == "This run has no rival." and f"{run['nll']:.3f}" in section.answer.finding
    )
    assert list(section.figures) == ["models", "training", "reliability"] and section.examples.items


@pytest.mark.parametrize("name", RELEASED)
def test_a_run_whose_measures_are_undefined_gets_no_yes(release, name):
    run = read_run(release.workdirs / name)
    results = copy.deepcopy(run.results)
    for row in (row for rows in results["tables"].values() for row in rows):
        row |= {key: None for key, value in row.items() if isinstance(value, float) and key != "weight"}
        row |= {"passed": False} if "passed" in row else {}
    answer = answer_of(run._replace(results=results))
    said = " ".join([answer.verdict, answer.finding, *answer.details])
    assert re.search("undefined|not a finite", said) and not re.search(r"\bnan\b|Yes|seems so", said), said


def test_a_reader_that_wins_on_dev_and_loses_on_sealed_is_said_to_lose(release):
    answer = answer_of(read_run(release.workdirs / "calibration"))
    assert (answer.split, answer.verdict) == ("sealed", "No.")
    assert (
        "0.146 [0.067, 0.222] higher than that of the strongest baseline here, `kneser_ney`" in answer.finding
    )


def test_an_answer_sets_the_baselines_figures_beside_its_own(treeheap):
    posterior, codec = (read_run(treeheap.finished(name)) for name in ("posterior", "codec"))
    top1 = mean_of(posterior.results["tables"]["scores"], "top1", arm="random", bins=16, contexts=4)
    assert re.match(f"The learned tree's first.*a random tree's {top1:.1%}", answer_of(posterior).details[0])
    (low_rank,) = select(codec.results["tables"]["baselines"], name="low_rank")
    assert f"`low_rank` {low_rank['parameters']:,}" in answer_of(codec).finding


def test_the_posteriors_answer_says_when_fewer_neighbours_do_better(treeheap):
    run = read_run(treeheap.finished("posterior"))
    results = copy.deepcopy(run.results)
    for row in results["tables"]["scores"]:
        row["nll"] = 1.25 if (row["arm"], row["contexts"]) == ("uncompressed", 2) else 9 - row["contexts"]
    finding = " ".join(answer_of(run._replace(results=results)).details)
    assert "`uncompressed` does better with 2 neighbours: 1.250" in finding
    assert finding.count("does better") == 1


def test_a_wide_table_keeps_an_interval_in_one_part():
    for labels in range(1, 20):
        row = {f"label_{at}": "a name" for at in range(labels)} | {"mean": 1.0, "low": 0.5, "high": 1.5}
        last = tables.lay_out(COMMON, "mine", [row]).parts[-1]
        assert [column.name for column in last[-3:]] == ["mean", "low", "high"]


def test_the_command_on_the_page_repeats_the_run(treeheap, report, tmp_path):
    workdir = treeheap.finished("posterior")
    (command,) = re.findall('<pre class="command">(.*?)</pre>', report(workdir))
    program, *arguments = shlex.split(words(command))
    assert program == "treeheap" and "flagfile" not in command
    assert arguments[-1] == f"--workdir=runs/{workdir.name}-again"
    assert treeheap.exactly(*arguments, f"--workdir={tmp_path / 'again'}", "--cache_dir=").status == 0
    then, now = treeheap.read(workdir), treeheap.read(tmp_path / "again")
    assert (now["flags"], now["tables"]) == (then["flags"], then["tables"])


def test_runs_on_the_same_events_are_paired_as_compare_pairs_them(treeheap, report, records):
    workdirs = [treeheap.finished("posterior", *flags) for flags in ([], ["--alpha=3"])]
    sections = [section_of(path.name, read_run(path)) for path in [*workdirs, treeheap.finished("codec")]]
    together = joint.together(sections)
    best, other, codec = csv.DictReader(together.table.csv.decode().splitlines())
    by_name = {path.name: path for path in workdirs}
    paired = records("compare", f"{by_name[best['run']]},{by_name[other['run']]}")[0]
    assert [-float(other[key]) for key in ("mean", "high", "low")] == pytest.approx(
        [paired[key] for key in ("mean", "low", "high")]
    )
    assert (best["best"], codec["event_set"], codec["low"]) == ("True", "2", "")
    assert "do not compare" in together.notes[0] and codec["run"] in together.plot.caption
    page = report(*workdirs)
    assert "different texts" not in page and f"{paired['mean']:.3f}" in first_screen(page)


def test_the_first_screen_says_that_runs_on_other_events_do_not_compare(treeheap, report):
    summary = first_screen(
        report(treeheap.finished("posterior"), treeheap.finished("posterior", "--window=3"))
    )
    assert re.search("so they do not compare: .* Their flags differ in --window.* comparisons", summary)
    assert "lowest" not in summary


@pytest.mark.parametrize(
    ("leads", "said"),
    [
        (
            [Lead(0.2, 0.1, 0.3), Lead(-0.2, -0.3, -0.1)],
            "in 1 of 2 .* tree beats rival.* does not beat rival",
        ),
        ([Lead(0.2, -0.1, 0.5), Lead(0.2)], "in 0 of 2 .* does not clearly differ from .* seems to beat"),
    ],
)
def test_the_conclusion_counts_only_clear_wins(treeheap, leads, said):
    sections = [section_of(name, read_run(treeheap.finished(name))) for name in ("posterior", "codec")]
    for section, lead in zip(sections, leads, strict=True):
        section.answer = dataclasses.replace(section.answer, contest=Contest("tree", "rival", [lead]))
    headline, sentences = conclusion_of(sections, joint.together(sections))
    assert re.search(said, " ".join([headline, *sentences]))


def test_the_page_has_its_date_its_contents_and_how_to_install(treeheap, report):
    workdirs = [treeheap.finished(name) for name in ("posterior", "codec")]
    for page in (report(workdirs[0]), report(*workdirs)):
        places = re.findall('href="#(.*?)"', re.search("<nav.*?</nav>", page, re.DOTALL)[0])
        assert len(places) > 3 and all(page.count(f'id="{place}"') == 1 for place in places)
        assert re.search(r"made on \d{4}-\d\d-\d\d", first_screen(page)) and "pip install" in page
        assert f"ran on {treeheap.read(workdirs[0])['environment']['date']}" in page


def test_runs_on_different_texts_get_a_warning_and_no_interval(treeheap, report, release):
    page = report(treeheap.finished("posterior"), release.workdirs / "posterior")
    assert re.search("different texts.*addresses.txt.*State of the Union", first_screen(page))
    assert "Paired intervals need per-event scores" in page and 'data-name="runs"' in page


@slow
def test_a_sweep_leads_with_its_best_trial_and_can_be_repeated(treeheap, report, tmp_path):
    workdir = shutil.copytree(treeheap.finished("sweep posterior", "--over=alpha=0.05,3"), tmp_path / "sweep")
    section = section_of("sweep", read_run(workdir))
    (best,) = select(section.run.results["tables"]["trials"], best=True)
    assert section.main.rows[0]["--alpha"] == str(best["alpha"]) in section.answer.verdict
    assert "the count that is added" in first_screen(report(workdir))
    assert treeheap.exactly(*shlex.split(section.command)[1:], f"--workdir={workdir}").status == 0
    shutil.rmtree(workdir / "trials")
    assert "addresses.txt" in first_screen(report(workdir))


@slow
@pytest.mark.parametrize(
    ("command", "table", "given", "output"),
    [
        (("sentence", "--task=next"), "samples", "prompt", "output"),
        (("translation",), "translations", "source", "translation"),
    ],
    ids=str,
)
def test_an_example_has_every_models_output_beside_its_reference(
    treeheap, report, command, table, given, output
):
    workdir = treeheap.finished(*command)
    rows = treeheap.read(workdir)["tables"][table]
    first = select(rows, line=rows[0]["line"])
    example = words(re.search('<dl class="example">.*?</dl>', report(workdir), re.DOTALL)[0])
    assert len(first) > 1 and first[0][given] in example and first[0]["reference"] in example
    assert all(" ".join(f"{row['model']}{row[output]}".split()) in example for row in first)


def test_damaged_scores_cost_only_their_intervals(treeheap, report, tmp_path, caplog):
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "run")
    assert "] lower than the prior's" in first_screen(report(workdir))
    (workdir / "event_scores.npz").write_bytes(b"")
    assert re.search(r"is [\d.]+ lower than the prior's", first_screen(report(workdir)))
    assert "missing or altered" in caplog.text


@pytest.mark.parametrize(
    ("name", "said"),
    [("codec", "not learned. It puts the contexts in order of frequency"), ("unbroken", "was learned")],
)
def test_a_tree_says_what_it_is(release, name, said):
    assert said in section_of(name, read_run(release.workdirs / name)).trees[0].description


def test_a_table_that_the_page_does_not_know_is_shown_whole():
    rows = [{"name": "a", "<b>": 1.5}, {"name": "b", "extra": [1, 2]}]
    layout = tables.lay_out(COMMON, "mine", rows)
    assert "`mine`" in layout.caption and [list(row.values()) for row in layout.rows] == [
        ["a", "1.5000", "-"],
        ["b", "-", "[1, 2]"],
    ]


def test_a_term_is_defined_once_and_as_its_experiment_means_it():
    codec, posterior = (
        Glossary(COMMON | catalog.experiment(name).explanations) for name in ("codec", "posterior")
    )
    assert list(codec.define("Roots at d = 4 beat `low_rank`, I'd say.")) == ["root", "d", "`low_rank`"]
    assert codec.define("The root of `dev`") == {"`dev`": "held-out text, on which choices are made"}
    assert "top of the tree" in posterior.define("the root")["root"]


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
    summary = first_screen(page)
    assert re.search(r"addresses.txt.* in \d of 3 comparisons.*chain .* kneser_ney", summary)
    assert len(summary.split()) < 400 and f"an NLL of {run['test_nll']:.3f}" in words(page)
    trees = re.findall("<h3>(.*?) <small>in (.*?)</small>", page)
    assert [(words(title), runs) for title, runs in trees] == [
        ("The tree of contexts", "posterior, calibration"),
        ("The order of the codec's leaves", "codec"),
        ("The tree of chain", "calibration"),
    ]
    assert "4 checkpoint(s)" in treeheap("verify", tmp_path).out

    before = (tmp_path / "posterior/results.json").read_bytes()
    assert "--epochs was 2" in treeheap("demo", tmp_path, "--epochs=3").err
    assert (tmp_path / "posterior/results.json").read_bytes() == before


@pytest.mark.slow
def test_on_much_text_the_demo_fits_backoff(treeheap, tmp_path, monkeypatch):
    monkeypatch.setattr("treeheap_experiments.commands.demo._MOST_TOKENS_FOR_CHAIN", 1000)
    assert treeheap("demo", tmp_path).status == 0 and treeheap_jax.load(tmp_path).name == "backoff"
    assert "kneser_ney, was not run" in words((tmp_path / "report.html").read_text("utf-8"))
