import re
import shutil
import signal
import socket
import sys
from unittest import mock

import jax
import pytest

from treeheap_jax.devices.hosts import Hosts, LostContact
from treeheap_jax.experiments import SentenceConfig
from treeheap_jax.experiments.networks.training import training_together

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Two processes would share one card.")

SHORT_WAITS = (
    "from treeheap_jax.devices import hosts; hosts._JOIN_SECONDS, hosts._HEARTBEAT_SECONDS = 120, 10\n"
)


ONE_NETWORK = {
    "sentence": ("--task=next", "--models=tree", "--noaudits"),
    "translation": ("--models=tree", "--noaudits", "--bleu_pairs=8", "--max_lines=1000"),
}

KILLED_IN_EPOCH_3 = """
import os, signal
from treeheap_experiments.process import runtime
def bar(items, label):
    for number, item in enumerate(items):
        if number == 2 and "seed" in label:
            os.kill(os.getpid(), signal.SIGKILL)
        yield item
runtime._bar = bar
"""

SHOW_GLOOS_ADDRESS = """
import sys
from jax._src.lib import _jax
make = _jax.make_gloo_tcp_collectives
def showing(*arguments, **options):
    print("Gloo listens on", options.get("hostname"), file=sys.stderr)
    return make(*arguments, **options)
_jax.make_gloo_tcp_collectives = showing
"""


@pytest.fixture
def pair(treeheap, tmp_path):
    """Runs two processes to their ends. Each has a workdir of its own, as on hosts that share no disk."""

    def run(second_flags=(), preludes=("", ""), command="posterior", devices=(1, 1), host="127.0.0.1"):
        with socket.socket() as free:
            free.bind((host, 0))
            port = free.getsockname()[1]
        processes = [
            treeheap.start(
                *(command, tmp_path / str(i), *ONE_NETWORK.get(command, ()), *flags),
                *(f"--coordinator={host}:{port}", "--processes=2", f"--process_id={i}"),
                prelude=SHORT_WAITS + preludes[i],
                devices=devices[i],
            )
            for i, flags in enumerate(((), second_flags))
        ]
        try:
            return [treeheap.wait(process) for process in processes]
        finally:
            processes[1].kill()

    return run


@pytest.mark.slow
def test_two_processes_with_different_core_counts_give_the_results_of_one(treeheap, pair, tmp_path):
    host = "127.0.0.2" if sys.platform == "linux" else "127.0.0.1"  # Not what this host's name gives.
    first, second = pair(preludes=(SHOW_GLOOS_ADDRESS, ""), devices=(1, 3), host=host)
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert f"Gloo listens on {host}" in first.err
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


@pytest.mark.parametrize(
    ("host", "process_id", "connects_to", "listens_on"),
    [
        ("first.invalid", 0, "localhost", "[::]"),
        ("first.invalid", 1, "first.invalid", "[::]"),
        *((own, 0, own, own) for own in ("127.0.0.1", "[::1]", "localhost")),
    ],
)
def test_only_a_name_makes_the_coordinator_listen_on_every_interface(
    monkeypatch, host, process_id, connects_to, listens_on
):
    initialize = mock.Mock(side_effect=LostContact)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(LostContact), Hosts(f"{host}:7701", 2, process_id).joined():
        pass
    assert initialize.call_args.args[0] == f"{connects_to}:7701"
    assert initialize.call_args.kwargs["coordinator_bind_address"] == f"{listens_on}:7701"


def test_hosts_that_train_must_agree_on_the_settings_but_not_on_where_the_corpus_is(text):
    def compared(**settings):
        hosts = mock.Mock(Hosts, processes=1)
        with training_together(SentenceConfig(**settings), text, hosts):
            return hosts.meet.call_args.args

    assert compared(corpus="here.txt") == compared(corpus="there.txt") != compared(learning_rate=0.01)


def assert_trained_as_by_one_process(treeheap, command, workdir, tolerance):
    """That one has two devices, so it cuts each batch as two hosts with one device do."""
    alone = treeheap.finished(command, *ONE_NETWORK[command])
    found, expected = (treeheap.read(own)["tables"] for own in (workdir, alone))
    assert expected["training"][0]["loss"] - expected["training"][-1]["loss"] > 5 * tolerance
    for table, key in (("training", "loss"), ("training", "dev_nll"), ("runs", "nll")):
        wanted = pytest.approx([row[key] for row in expected[table]], abs=tolerance)
        assert [row[key] for row in found[table]] == wanted


def assert_lost_contact(killed, survivor):
    assert killed.status == -signal.SIGKILL, killed.err
    assert survivor.status == 1 and "Traceback" not in survivor.err, survivor.err
    last_line = survivor.err.splitlines()[-1]
    assert re.fullmatch("treeheap: Lost contact with another process .* again to go on.", last_line)


@pytest.mark.slow
def test_two_processes_train_to_the_loss_of_one_and_go_on_after_a_kill(treeheap, pair, tmp_path):
    saving_often = "import sys; sys.argv.append('--checkpoint_seconds=0')"
    killed, survivor = pair(preludes=(saving_often + KILLED_IN_EPOCH_3, ""), command="sentence")
    assert_lost_contact(killed, survivor)
    copy = shutil.copytree(tmp_path / "0", tmp_path / "copy")

    first, second = pair(command="sentence")
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert "resuming after epoch 2" in first.err
    assert "Gloo" not in first.out and not (tmp_path / "1").exists()
    assert_trained_as_by_one_process(treeheap, "sentence", tmp_path / "0", 1e-4)

    alone = treeheap.fresh("sentence", copy, *ONE_NETWORK["sentence"], devices=1)
    assert alone.status == 0 and "resuming after epoch 2" in alone.err, alone.err
    assert_trained_as_by_one_process(treeheap, "sentence", copy, 1e-4)


@pytest.mark.slow
def test_process_0_saves_when_another_is_killed_and_unequal_hosts_go_on(treeheap, pair, tmp_path):
    survivor, killed = pair(preludes=("", KILLED_IN_EPOCH_3), command="translation")
    assert_lost_contact(killed, survivor)
    first, second = pair(command="translation", devices=(1, 2))
    assert (first.status, second.status) == (0, 0), first.err + second.err
    assert "resuming after epoch 3" in first.err
    assert treeheap.read(tmp_path / "0")["data"]["training_devices"] == 3
    # Three parts of a batch draw other random numbers than two.
    assert_trained_as_by_one_process(treeheap, "translation", tmp_path / "0", 0.02)
