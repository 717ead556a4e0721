import pytest

from treeheap_jax.data import corpus as corpora
from treeheap_jax.data.events import OFFSETS, collect_events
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
        (gold, contexts.tolist(), [OFFSETS[slot] for slot in slots], line)
        for gold, contexts, slots, _, line in zip(*events, strict=True)
    ]
    kept = min(limit, eligible)
    assert eligible == len(expected)
    assert found == [expected[i * eligible // kept] for i in range(kept)]
    assert not events.window[:, 4].any(), "The window must not show the hidden token."


def test_lines_too_short_for_an_event_are_refused():
    corpus = corpora.Corpus.from_lines([[0, 1, 0]] * 20, 2)
    with pytest.raises(InputError, match="four known neighbours"):
        collect_events(corpus, corpora.rank_tokens(corpus, 2, 2))
