import pytest

from treeheap_jax.data import corpus as corpora
from treeheap_jax.data.events import collect_events, offsets
from treeheap_jax.errors import InputError


@pytest.mark.parametrize(("seed", "limit"), [(0, 10_000), (1, 17), (2, 1)])
def test_events_match_plain_loops(monkeypatch, random_lines, seed, limit):
    monkeypatch.setattr(corpora, "_CHUNK_LINES", 33)
    lines, corpus = random_lines(seed, 400)
    vocabulary = corpora.rank_tokens(corpus, 12, 6)
    expected = []
    for number in range(0, len(lines), 10):
        line = vocabulary.ranks[lines[number]].tolist()
        for i, target in enumerate(line):
            near = [o for o in (-1, 1, -2, 2, -3, 3, -4, 4) if 0 <= i + o < len(line) and line[i + o] < 6][:4]
            if target < 12 and len(near) == 4:
                expected.append((target, [line[i + o] for o in near], near, number))
    events, eligible = collect_events(corpus, vocabulary, limit)
    found = [
        (gold, contexts.tolist(), [offsets(4)[slot] for slot in slots], line)
        for gold, contexts, slots, _, line in zip(*events, strict=True)
    ]
    kept = min(limit, eligible)
    assert eligible == len(expected)
    assert found == [expected[i * eligible // kept] for i in range(kept)]
    assert not events.window[:, 4].any(), "The window must not show the hidden token."


@pytest.mark.parametrize(
    ("window", "contexts", "event_window", "needed"),
    [(2, 2, None, None), (6, 7, None, None), (1, 4, 4, 4), (7, 9, 2, 3)],
)
def test_other_windows_match_plain_loops(random_lines, window, contexts, event_window, needed):
    lines, corpus = random_lines(3, 400)
    vocabulary = corpora.rank_tokens(corpus, 12, 6)

    def near(line, i, reach):
        places = [i + side * distance for distance in range(1, reach + 1) for side in (-1, 1)]
        return [line[j] for j in places if 0 <= j < len(line) and line[j] < 6]

    expected = [
        (target, (near(line, i, window) + [-1] * contexts)[: min(contexts, 2 * window)])
        for line in (vocabulary.ranks[line].tolist() for line in lines[::10])
        for i, target in enumerate(line)
        if target < 12 and len(near(line, i, event_window or window)) >= (needed or contexts)
    ]
    events, _ = collect_events(corpus, vocabulary, 10_000, (0,), window, contexts, event_window, needed)
    assert len(expected) > 10 and events.window.shape[1] == 2 * window + 1
    assert list(zip(events.gold.tolist(), events.contexts.tolist(), strict=True)) == expected


def test_lines_too_short_for_an_event_are_refused():
    corpus = corpora.Corpus.from_lines([[0, 1, 0]] * 20, 2)
    with pytest.raises(InputError, match="4 known neighbours"):
        collect_events(corpus, corpora.rank_tokens(corpus, 2, 2))
