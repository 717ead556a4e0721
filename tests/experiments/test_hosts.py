import re
import socket

import jax
import pytest

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Two processes would share one card.")

SHORT_WAITS = (
    "from treeheap_jax.devices import hosts; hosts._JOIN_SECONDS, hosts._HEARTBEAT_SECONDS = 120, 10\n"
)


@pytest.fixture
def pair(treeheap, tmp_path):
    def run(second_flags=(), preludes=("", "")):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            shared = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"
        processes = [
            treeheap.start(
                *("posterior", tmp_path / str(i), *shared, f"--process_id={i}", *flags),
                prelude=SHORT_WAITS + preludes[i],
                devices=1,
            )
            for i, flags in enumerate(((), second_flags))
        ]
        return [treeheap.wait(process) for process in processes]

    return run


@pytest.mark.slow
def test_two_processes_give_the_results_of_one(treeheap, pair, tmp_path):
    first, second = pair()
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert first.out.startswith("\nscores") and not (tmp_path / "1").exists()
    found, expected = treeheap.read(tmp_path / "0"), treeheap.read(treeheap.finished("posterior"))
    assert (found["environment"]["devices"], expected["environment"]["devices"]) == (1, 2)
    assert (found["data"], found["checkpoints"]) == (expected["data"], expected["checkpoints"])
    for name, rows in expected["tables"].items():
        assert found["tables"][name] == [pytest.approx(row, abs=1e-5) for row in rows]


@pytest.mark.slow
def test_processes_with_different_corpora_are_refused(pair):
    for outcome in pair(["--max_lines=1000"]):
        assert outcome.status == 2 and "processes differ" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("dead", [0, 1])
def test_a_dead_peer_ends_the_other_with_a_message(pair, tmp_path, dead):
    die = (
        "import os, treeheap_jax.experiments.prepare as p; p.count_pairs = lambda *_: os.kill(os.getpid(), 9)"
    )
    survivor = pair(preludes=[die * (i == dead) for i in range(2)])[1 - dead]
    assert survivor.status != 0 and re.search("Lost contact|another task died", survivor.err), survivor.err
    assert not (tmp_path / "0/results.json").exists()
