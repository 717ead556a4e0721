import re
import shutil
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest

from treeheap_jax.devices.hosts import Hosts, LostContact
from treeheap_jax.experiments import SentenceConfig
from treeheap_jax.experiments.networks.training import training_together

pytestmark = pytest.mark.cpu("Two processes would share one card.")

SHORT_WAITS = (
    "from treeheap_jax.devices import hosts; hosts._JOIN_SECONDS, hosts._HEARTBEAT_SECONDS = 120, 10\n"
)


ONE_NETWORK = "--task=next", "--models=tree", "--noaudits"

KILLED_AFTER_EPOCH = """
import os, signal
from treeheap_experiments.process import runtime
def bar(items, label):
    for number, item in enumerate(items):
        if "seed" in label and items[number] + 1 == {epoch} * items.stop // 4:
            os.kill(os.getpid(), signal.SIGKILL)
        yield item
runtime._bar = bar
"""

ADDING_UP = """
import os, sys
import numpy as np
hosts_of_run = hosts.Hosts(sys.argv[1], 2, int(sys.argv[2]))
with hosts_of_run.joined():
    if sys.argv[3] == "dies":
        os.kill(os.getpid(), 9)
    hosts_of_run.add_up([np.ones(3, np.int64)], inputs=sys.argv[3])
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


def free_address(host="127.0.0.1"):
    with socket.socket() as free:
        free.bind((host, 0))
        return f"{host}:{free.getsockname()[1]}"


@pytest.fixture
def adding_up(treeheap):
    """Runs two processes that only add up a table, and so start quickly. Each has its inputs, or dies."""

    def run(*inputs):
        command = [sys.executable, "-P", "-c", SHORT_WAITS + ADDING_UP, free_address()]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen([*command, str(i), word], **streams) for i, word in enumerate(inputs)]
        try:
            return [treeheap.wait(process) for process in processes]
        finally:
            processes[1].kill()

    return run


@pytest.fixture
def pair(treeheap, tmp_path):
    """Runs two processes to their ends. Each has a workdir of its own, as on hosts that share no disk."""

    def run(preludes=("", ""), command="posterior", devices=(1, 1), host="127.0.0.1"):
        address, flags = free_address(host), ONE_NETWORK if command == "sentence" else ()
        processes = [
            treeheap.start(
                *(command, tmp_path / str(i), *flags),
                *(f"--coordinator={address}", "--processes=2", f"--process_id={i}"),
                prelude=SHORT_WAITS + preludes[i],
                devices=devices[i],
            )
            for i in range(2)
        ]
        try:
            return [treeheap.wait(process) for process in processes]
        finally:
            processes[1].kill()

    return run


@pytest.mark.slow
def test_two_processes_with_different_core_counts_give_the_results_of_one(treeheap, pair, tmp_path):
    host = "127.0.0.2" if sys.platform == "linux" else "127.0.0.1"  # Not what this host's name gives.
    first, second = pair((SHOW_GLOOS_ADDRESS, ""), devices=(1, 3), host=host)
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert f"Gloo listens on {host}" in first.err
    assert first.out.startswith("\nscores") and not (tmp_path / "1").exists()
    found, expected = treeheap.read(tmp_path / "0"), treeheap.read(treeheap.finished("posterior"))
    assert (found["environment"]["devices"], expected["environment"]["devices"]) == (1, 2)
    assert (found["data"], found["checkpoints"]) == (expected["data"], expected["checkpoints"])
    for name, rows in expected["tables"].items():
        assert found["tables"][name] == [pytest.approx(row, abs=1e-5) for row in rows]


@pytest.mark.slow
def test_processes_with_different_inputs_are_refused(adding_up):
    for outcome in adding_up("a corpus", "another"):
        assert outcome.status != 0 and "InputError: The processes differ" in outcome.err, outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("dead", [0, 1])
def test_a_peer_that_dies_before_they_meet_ends_the_other_with_a_message(adding_up, dead):
    survivor = adding_up(*("dies" if i == dead else "lives" for i in range(2)))[1 - dead]
    assert survivor.status != 0 and re.search("Lost contact|another task died", survivor.err), survivor.err


def test_hosts_that_count_must_agree_on_the_corpus(treeheap, tmp_path, monkeypatch):
    compared = []

    def add_up(hosts, tables, inputs):
        compared.append(inputs)
        raise KeyboardInterrupt

    monkeypatch.setattr(Hosts, "add_up", add_up)
    for lines in (1000, 1000, 1001):
        assert treeheap("posterior", tmp_path / str(len(compared)), f"--max_lines={lines}").status == 130
    assert compared[0] == compared[1] != compared[2]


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

    assert compared(corpus="here.txt") == compared(corpus="there.txt") != compared(learning_rate=0.5)


def assert_trained_as_by_one_process(treeheap, workdir, tolerance):
    alone = treeheap.finished("sentence", *ONE_NETWORK)
    found, expected = (treeheap.read(run)["tables"] for run in (workdir, alone))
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
def test_two_processes_train_to_the_loss_of_one_whichever_is_killed(treeheap, pair, tmp_path):
    saving_often = "import sys; sys.argv.append('--checkpoint_seconds=0')"
    killed, survivor = pair((saving_often + KILLED_AFTER_EPOCH.format(epoch=2), ""), "sentence")
    assert_lost_contact(killed, survivor)

    survivor, killed = pair(
        ("", KILLED_AFTER_EPOCH.format(epoch=3)), "sentence"
    )  # Process 0 saves only then.
    assert_lost_contact(killed, survivor)
    assert "resuming after epoch 1" in survivor.err

    copy = shutil.copytree(tmp_path / "0", tmp_path / "copy")
    treeheap.results("sentence", copy, *ONE_NETWORK)  # One process finishes what two began.
    assert_trained_as_by_one_process(treeheap, copy, 1e-4)

    first, second = pair(command="sentence", devices=(1, 2))
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert "resuming after epoch 3" in first.err
    assert "Gloo" not in first.out and not (tmp_path / "1").exists()
    assert treeheap.read(tmp_path / "0")["data"]["training_devices"] == 3
    assert_trained_as_by_one_process(treeheap, tmp_path / "0", 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 4])
def test_with_dropout_any_number_of_devices_trains_the_same_model(treeheap, tmp_path, devices):
    outcome = treeheap.fresh("sentence", tmp_path, *ONE_NETWORK, devices=devices)
    assert outcome.status == 0, outcome.err
    results = treeheap.read(tmp_path)
    assert results["environment"]["devices"] == devices and results["flags"]["dropout"] > 0
    assert_trained_as_by_one_process(treeheap, tmp_path, 1e-3)
