"""Each generator against a plain loop over the words of a row, which knows only the task's rules."""

from collections import Counter

import numpy as np
import pytest

from treeheap_jax.errors import InputError
from treeheap_jax.probes import register_task
from treeheap_jax.probes.generated import GeneratedSource
from treeheap_jax.probes.tasks import TASKS


def parity(words):
    is_odd = False
    for word in words:
        is_odd ^= word == "1"
        yield "odd" if is_odd else "even"


def cycle(words):
    ring = list("01234")
    for word in words:
        ring = {"forward": ring[1:] + ring[:1], "back": ring[-1:] + ring[:-1], "stay": ring}[word]
        yield ring[0]


def arithmetic(words):
    for at, word in enumerate(words):
        yield str(eval(" ".join(words[: at + 1])) % 5) if word.isdigit() else "_"


def permuted(words):
    """A word says to which place the thing in each place moves. The label says that of the whole way."""
    things = list(range(len(words[0])))
    for word in words:
        things = [thing for _, thing in sorted(zip(word, things, strict=True))]
        yield "".join(str(things.index(thing)) for thing in sorted(things))


def brackets(words):
    partners, due = {"(": ")", "[": "]", "{": "}", "<": ">"}, []
    for word in words:
        if word in partners:
            due.append(partners[word])
            yield "_"
        else:
            assert due.pop() == word
            yield due[-1] if due else "_"


def recall(words):
    known = {}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if following.startswith("v"):
            assert known.setdefault(word, following) == following
        yield "_" if "v" in word + following else known[word]


LOOPS = dict(
    parity=parity,
    cycle=cycle,
    modular_arithmetic=arithmetic,
    s3=permuted,
    a5=permuted,
    brackets=brackets,
    recall=recall,
)


def rows_of(task, length, symbols=3_000, purpose="test", seed=0):
    source = GeneratedSource(task=task, purpose=purpose, lengths=(length,), symbols=symbols, seed=seed)
    return list(source.rows(Counter()))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("length", [4, 7, 32, 129])
def test_a_generator_agrees_with_a_plain_loop(task, length):
    rows = rows_of(task, length)
    assert {len(row.text.split()) for row in rows} == {length} and len(rows) == 3_000 // length
    for row in rows:
        assert row.label.split() == list(LOOPS[task](row.text.split()))


@pytest.mark.parametrize("task", TASKS)
def test_chance_is_the_share_of_the_commonest_label_in_the_second_halves(task):
    rows = rows_of(task, 32, symbols=200_000)
    times = Counter(label for row in rows for label in row.label.split()[16:] if label != "_")
    assert set(times) == set(TASKS[task].labels)
    assert max(times.values()) / times.total() == pytest.approx(TASKS[task].chance, abs=0.012)


def test_the_groups_are_s3_and_a5():
    def parities(task):
        signs = (np.linalg.det(np.eye(len(word))[[*map(int, word)]]) for word in TASKS[task].symbols)
        return Counter(map(round, signs))

    assert parities("s3") == {1: 3, -1: 3} and parities("a5") == {1: 60}


def test_rows_follow_the_seed_and_no_two_purposes_share_one():
    def texts(**options):
        return [row.text for row in rows_of("s3", 32, **options)]

    first = texts()
    others = texts(seed=1), texts(purpose="training"), texts(purpose="dev"), texts(seed=2), texts(seed=3)
    assert texts() == first and len({*first}.union(*others)) == 6 * len(first)


@pytest.mark.usefixtures("own_registries")
def test_a_users_task_is_checked():
    for symbols in (["a", "a"], ["a b"], ["_"], []):
        with pytest.raises(InputError, match="distinct words"):
            register_task("mine", TASKS["parity"].generate, symbols, ["x", "y"])
    register_task("mine", lambda rng, rows, length: (np.full((rows, length), 2),) * 2, ["a", "b"], ["x", "y"])
    with pytest.raises(InputError, match="indices into its symbols"):
        rows_of("mine", 8)
