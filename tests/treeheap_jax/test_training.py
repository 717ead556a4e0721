"""The trainer, on models that are not codecs."""

import contextlib
import dataclasses
import errno
import pkgutil
import shutil
import sys
from itertools import count, cycle, islice
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from treeheap_jax import stopping, training
from treeheap_jax.devices.hosts import Hosts
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.storage import snapshots
from treeheap_jax.storage.trained import TrainedModels

X = np.random.default_rng(0).normal(size=(42, 3)).astype(np.float32)
Y = X @ np.array([1, -2, 0.5], np.float32) + 1
RECIPE = training.Recipe(0.05, epochs=3, cosine=True, weight_decay=0.1, clip=1.0, batch=4)
STEPS = 11


class Network(nn.Module):
    widths: list  # Which makes the module unhashable.
    noisy: bool = True

    @nn.compact
    def __call__(self, x):
        for width in self.widths:
            x = nn.Dense(width)(x)
            if self.noisy:
                x = nn.Dropout(0.2, deterministic=False)(nn.BatchNorm(use_running_average=False)(x))
        return nn.Dense(1)(x)[:, 0]


def squared_error(model, variables, rows, shared, key):
    x, y = (table[rows % len(table)] for table in shared)
    guess, updated = model.apply(variables, x, rngs={"dropout": key}, mutable=["batch_stats"])
    present = rows < len(X)
    return training.Loss((present * (guess - y) ** 2).sum(), present.sum(), updated if model.noisy else None)


def make_job(noisy, loss=squared_error):
    trainer = training.Trainer(Network([5], noisy), loss, RECIPE, STEPS)
    evaluate = lambda variables: variables["params"]["Dense_1"]["bias"][0]  # noqa: E731
    batches = training.shuffled_rows(len(X), RECIPE.batch)
    return training.Job("toy", trainer, [7], (X[:2],), batches, (X, Y), evaluate, evaluations=2)


PLAIN, NOISY = make_job(noisy=False), make_job(noisy=True)


def as_bytes(fitted):
    return [
        leaf.tobytes() for one in fitted for leaf in jax.tree.leaves((one.variables, one.losses, one.dev))
    ]


def test_each_epoch_visits_every_row_once_from_any_step():
    batches = training.shuffled_rows(10, 4)
    first, second = np.reshape(list(islice(batches(1, 0), 6)), (2, 12))
    assert sorted(first) == sorted(second) == [*range(10), 10, 10] and (first != second).any()
    np.testing.assert_array_equal(np.ravel(list(islice(batches(1, 2), 4))), [*first[8:], *second])


def test_it_takes_the_steps_of_a_plain_optax_loop():
    model, (fitted,) = PLAIN.trainer.model, training.fit(PLAIN)
    schedule = optax.warmup_cosine_decay_schedule(0.0005, 0.05, 1, 33)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=0.1))

    @jax.jit
    def step(weights, moments, x, y):
        loss, gradient = jax.value_and_grad(lambda w: ((model.apply(w, x) - y) ** 2).mean())(weights)
        updates, moments = optimizer.update(gradient, moments, weights)
        return optax.apply_updates(weights, updates), moments, loss

    weights = model.init(jax.random.key(7), X[:2])
    moments, losses, biases = optimizer.init(weights), [], []
    for rows in islice(PLAIN.batches(7, 0), 3 * STEPS):
        weights, moments, loss = step(weights, moments, X[rows[rows < 42]], Y[rows[rows < 42]])
        losses.append(loss)
        biases.append(weights["params"]["Dense_1"]["bias"][0])
    np.testing.assert_allclose(fitted.losses, np.reshape(losses, (3, STEPS)).mean(1), rtol=1e-3)
    np.testing.assert_allclose(fitted.dev, [biases[10], np.nan, biases[32]], atol=1e-4)
    for found, expected in zip(jax.tree.leaves(fitted.variables), jax.tree.leaves(weights), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_seeds_under_vmap_agree_with_a_seed_alone():
    together = training.fit(dataclasses.replace(PLAIN, seeds=[1, 7, 2, 3]), group=4)
    assert [(one.seed, one.group) for one in together] == [(1, 4), (7, 4), (2, 4), (3, 4)]
    np.testing.assert_allclose(together[1].losses, training.fit(PLAIN)[0].losses, rtol=1e-3)
    assert abs(together[0].losses[0] - together[1].losses[0]) > 0.01


def test_each_step_part_and_seed_has_its_own_key():
    keys = []

    def spying(model, variables, rows, shared, key):
        jax.debug.callback(
            lambda data: keys.append(tuple(np.asarray(data).tolist())), jax.random.key_data(key)
        )
        return squared_error(model, variables, rows, shared, key)

    training.fit(dataclasses.replace(make_job(False, spying), seeds=[1, 2]), group=1)
    jax.effects_barrier()
    assert len(keys) == len(set(keys)) == 2 * 3 * STEPS * 4


def test_with_dropout_a_seed_trains_the_same_model_however_its_parts_are_spread(monkeypatch):
    def losses():
        job = make_job(noisy=True)
        job.trainer.__init__(job.trainer.model, squared_error, dataclasses.replace(RECIPE, batch=12), 4)
        return training.fit(dataclasses.replace(job, batches=training.shuffled_rows(len(X), 12)))[0].losses

    on_two_devices, one_device = losses(), jax.local_devices()[:1]
    monkeypatch.setattr(jax, "local_devices", lambda: one_device)
    np.testing.assert_allclose(losses(), on_two_devices, rtol=1e-4)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # It takes all parts at once.
    np.testing.assert_allclose(losses(), on_two_devices, rtol=1e-4)


def test_a_job_starts_from_its_initial_variables_and_is_known_by_them():
    (trained,) = training.fit(PLAIN)
    still = PLAIN.trainer.with_rates(0.0, 0.0)
    job = dataclasses.replace(PLAIN, trainer=still, seeds=[1, 2], initial_variables=trained.variables)
    for fitted in training.fit(job):
        np.testing.assert_equal(fitted.variables, trained.variables)
    doubled = dataclasses.replace(job, initial_variables=jax.tree.map(lambda x: 2 * x, trained.variables))
    assert (
        len({other.key(1) for other in (job, doubled, dataclasses.replace(job, initial_variables=None))}) == 3
    )

    by_seed = dataclasses.replace(
        job, initial_variables=lambda seed, fresh: jax.tree.map(lambda x: 0 * x + seed, fresh)
    )
    assert [fitted.variables["params"]["Dense_1"]["bias"][0] for fitted in training.fit(by_seed)] == [1, 2]
    with pytest.raises(InputError, match=r"Dense_0.bias it needs \(5,\), and gets \(2,\)"):
        training.fit(
            dataclasses.replace(job, initial_variables=jax.tree.map(lambda x: x[:2], trained.variables))
        )


def test_muon_turns_a_kernels_gradient_into_its_polar_factor_and_leaves_embeddings_to_adamw(rng):
    gradient = {name: rng.normal(size=(6, 24)).astype(np.float32) for name in ("kernel", "embedding")}
    weights = jax.tree.map(np.ones_like, gradient)
    optimizer = training.MuonRecipe(0.5, weight_decay=0.1).optimizer_for_steps(10)
    steps, _ = jax.jit(optimizer.update)(gradient, optimizer.init(weights), weights)
    directions = {name: -np.asarray(step) / 0.5 - 0.1 for name, step in steps.items()}
    np.testing.assert_allclose(directions["embedding"], np.sign(gradient["embedding"]), atol=1e-4)
    left, _, right = np.linalg.svd(gradient["kernel"], full_matrices=False)
    assert np.linalg.norm(directions["kernel"] / (0.2 * 24**0.5) - left @ right, 2) < 0.11


def steps_folder(resume_dir):
    (folder,) = resume_dir.glob("toy-seed-7-*")
    return folder


def stopped_at(job, step, folder, **options):
    def batches(seed, first):
        for number, batch in enumerate(job.batches(seed, first), first):
            if (seed, number) == step:
                assert stopping.request()
            yield batch

    with pytest.raises(stopping.Stopped):
        training.fit(dataclasses.replace(job, batches=batches), folder, **options)


def test_a_stop_within_an_epoch_resumes_bitwise_with_dropout_and_batch_statistics(tmp_path, caplog):
    caplog.set_level("INFO", "treeheap_jax")
    stopped_at(NOISY, (7, 13), folder := tmp_path / "a[1]\\b", save_seconds=1000)
    resumed = training.fit(NOISY, folder)
    assert "resuming after epoch 1 and 8 more step(s)" in caplog.text
    assert as_bytes(resumed) == as_bytes(training.fit(NOISY))
    assert np.abs(resumed[0].variables["batch_stats"]["BatchNorm_0"]["var"] - 1).min() > 1e-3


def test_a_stop_of_another_host_is_saved_and_named(tmp_path):
    hosts = mock.MagicMock(Hosts, processes=2, process_id=0, from_first=lambda arrays: arrays)
    hosts.gather = lambda stopped: np.array([stopped, True])
    with pytest.raises(IntegrityError, match="Process 1 was stopped"):
        training.fit(PLAIN, tmp_path, save_seconds=1000, hosts=hosts)
    assert snapshots.steps(steps_folder(tmp_path)) == [8]


def test_the_best_epoch_on_dev_is_kept_for_each_seed_and_across_a_stop(tmp_path):
    def bias(variables):
        return variables["params"]["Dense_1"]["bias"][0]

    job = dataclasses.replace(PLAIN, seeds=[7, 8], evaluate=bias, evaluations=3, keep_best=True)
    stopped_at(job, (7, 25), tmp_path, group=2)
    resumed = training.fit(job, tmp_path)
    assert as_bytes(resumed) == as_bytes(training.fit(job, group=2))
    assert all(bias(one.variables) == one.dev.min() for one in resumed)
    assert any(one.dev.min() < one.dev[-1] for one in resumed)


def test_saved_seeds_keep_their_groups_and_the_rest_take_the_new_size(tmp_path):
    job = dataclasses.replace(PLAIN, seeds=[1, 2, 3, 4, 5, 6])
    stopped_at(job, (2, 13), tmp_path, group=1)
    resumed = training.fit(job, tmp_path, group=4)
    assert [one.group for one in resumed] == [1, 1, 4, 4, 4, 4]
    assert as_bytes(resumed[:2]) == as_bytes(training.fit(dataclasses.replace(job, seeds=[1, 2]), group=1))


def test_another_model_recipe_or_data_is_another_job_and_other_seeds_are_not():
    clipped = training.Trainer(
        PLAIN.trainer.model, squared_error, dataclasses.replace(RECIPE, clip=2.0), STEPS
    )
    trainers = clipped, NOISY.trainer, PLAIN.trainer.with_rates(0.5, 0.1)
    others = [dataclasses.replace(PLAIN, trainer=trainer) for trainer in trainers]
    others += [dataclasses.replace(PLAIN, **{field: field}) for field in ("data_identity", "identity")]
    assert len({job.key(7) for job in (PLAIN, *others)}) == 6
    assert dataclasses.replace(PLAIN, seeds=[8, 7]).key(7) == PLAIN.key(7) != PLAIN.key(8)


def counted(job, **changes):
    """Returns the job, and a list that gets the seed and the step of each batch that training draws."""

    def batches(seed, first):
        for step, batch in enumerate(job.batches(seed, first), first):
            drawn.append((seed, step))
            yield batch

    drawn = []
    return dataclasses.replace(job, batches=batches, **changes), drawn


def test_other_seeds_train_only_what_is_missing_and_a_stopped_one_goes_on(tmp_path):
    stopped_at(dataclasses.replace(PLAIN, seeds=[1, 2], keep_best=True), (2, 13), tmp_path, group=1)
    job, drawn = counted(PLAIN, seeds=[3, 2, 1], keep_best=True)
    fitted = training.fit(job, tmp_path, group=1)
    assert drawn == [(3, step) for step in range(33)] + [(2, step) for step in range(19, 33)]
    again = training.fit(job, tmp_path)
    assert len(drawn) == 47 and as_bytes(again) == as_bytes(fitted) == as_bytes(training.fit(job, group=1))
    np.testing.assert_equal([one.seconds for one in again], [one.seconds for one in fitted])


def test_a_seed_that_was_trained_with_its_own_rates_is_found_by_the_recipe_with_them(tmp_path):
    rates = [{"learning_rate": rate, "weight_decay": 0.1} for rate in (0.3, 0.05)]
    together = training.fit(dataclasses.replace(PLAIN, seeds=[7, 7], rates=rates), tmp_path, group=2)
    job, drawn = counted(PLAIN)
    assert as_bytes(training.fit(job, tmp_path)) == as_bytes(together[1:]) != as_bytes(together[:1])
    assert not drawn


def test_steps_that_release_0_2_0_saved_are_found(stopped, tmp_path):
    assert NOISY.folder(tmp_path, 7).name == "toy-seed-7-4d85df931897"
    shutil.copytree(steps_folder(stopped[0]), NOISY.folder(tmp_path, 7))
    job, drawn = counted(NOISY)
    assert as_bytes(training.fit(job, tmp_path)) == stopped[1] and drawn[0] == (7, 19)


def test_a_damaged_model_is_kept_and_trained_again(tmp_path, caplog):
    whole = training.fit(PLAIN, tmp_path)
    next(tmp_path.glob(".trained/*/arrays/*")).write_bytes(b"damaged")
    assert as_bytes(training.fit(PLAIN, tmp_path)) == as_bytes(whole)
    assert "trained again" in caplog.text and len(list(tmp_path.glob(".trained/*.kept-1"))) == 1


def test_weights_of_bfloat16_come_back_as_they_were(tmp_path):
    def loss(model, variables, rows, shared, key):
        return training.Loss(model.apply(variables, shared[0]).sum().astype(jnp.float32), 1.0)

    trainer = training.Trainer(nn.Dense(1, param_dtype=jnp.bfloat16), loss, RECIPE, 1)
    job = dataclasses.replace(PLAIN, trainer=trainer, evaluate=None)
    first, second = (training.fit(job, store=TrainedModels(tmp_path)) for _ in range(2))
    assert as_bytes(first) == as_bytes(second)


@pytest.mark.parametrize(
    ("dev", "best"), [([2.0, np.nan, 3.0], 0), ([2.0, 1.0, np.nan], 1), ([np.nan, 1.0, 2.0], 1)], ids=str
)
def test_an_epoch_whose_dev_loss_is_nan_is_never_the_best(dev, best):
    seen = []

    def evaluate(variables):
        seen.append(variables)
        return dev[len(seen) - 1]

    (fitted,) = training.fit(dataclasses.replace(PLAIN, evaluate=evaluate, evaluations=3, keep_best=True))
    np.testing.assert_equal(fitted.variables, seen[best])


def test_without_a_finite_dev_loss_there_is_no_best_epoch():
    with pytest.raises(IntegrityError, match="No epoch of toy seed 7 has a finite loss"):
        training.fit(dataclasses.replace(PLAIN, evaluate=lambda _: np.nan, keep_best=True))


def test_a_damaged_step_is_kept_under_another_name_and_costs_only_that_save(tmp_path, contents):
    for step in (1, 2):
        snapshots.save(tmp_path / "whole", step, {"x": np.full(3, step)})
    found = set()
    for number, name in enumerate(name for name, data in contents(tmp_path / "whole/2").items() if data):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        (folder / "2" / name).write_bytes(b"damaged") if number % 2 else (folder / "2" / name).unlink()
        damaged = contents(folder / "2")
        found.add(step := int(snapshots.latest(folder)["x"][0]))
        assert contents(folder / ("2" if step == 2 else "2.kept-1")) == damaged
        snapshots.save(folder, 3, {"x": np.full(3, 3)})
        assert snapshots.steps(folder) == [3, step] and (folder / "2.kept-1").exists() == (step == 1)
    assert found == {1, 2}, "Some files are needed and some are not, and none may give a third value."


def test_a_step_without_file_hashes_is_set_aside_only_for_bytes_that_fail_a_check(tmp_path, contents):
    for step in (1, 2):
        snapshots.save(tmp_path, step, {"x": np.full(3, step)})
    (tmp_path / "2/file_sha256.json").unlink(missing_ok=True)
    before = contents(tmp_path)
    failure = ValueError("UNKNOWN: Error reading local file [OS error 116: ESTALE Stale file handle]")
    with mock.patch("tensorstore.open", side_effect=failure), pytest.raises(OSError, match="Nothing is lost"):
        snapshots.latest(tmp_path)
    assert contents(tmp_path) == before
    (tmp_path / "2/default/manifest.ocdbt").write_bytes(before["2/default/manifest.ocdbt"][:-9])
    assert snapshots.latest(tmp_path)["x"][0] == 1 and (tmp_path / "2.kept-1").is_dir()


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A folder with two saved steps of NOISY, and the bytes of its unbroken run."""
    stopped_at(NOISY, (7, 13), folder := tmp_path_factory.mktemp("stopped"), save_seconds=0)
    assert snapshots.steps(steps_folder(folder)) == [19, 11]
    return folder, as_bytes(training.fit(NOISY))


def test_a_failed_import_of_orbax_changes_no_saved_file(stopped, tmp_path, contents):
    folder = shutil.copytree(stopped[0], tmp_path / "copy")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ImportError):
        patch.setitem(sys.modules, "orbax.checkpoint", None)
        training.fit(NOISY, folder)
    assert contents(folder) == contents(stopped[0])


# What is called on the way, in order: by this library, and by Orbax when it reaches the disk.
RESUMING = (
    "treeheap_jax.storage.snapshots.steps",
    "orbax.checkpoint.CheckpointManager.__init__",
    "orbax.checkpoint.CheckpointManager.restore",
    "etils.epath.gpath._GPath.open",
    "tensorstore.open",
    "orbax.checkpoint.CheckpointManager.metadata",
    "treeheap_jax.storage.snapshots.arrays_sha256",
    "treeheap_jax.storage.checkpoints.unflatten",
)
SAVING = (
    "treeheap_jax.storage.checkpoints.flatten",
    "treeheap_jax.storage.snapshots.arrays_sha256",
    "orbax.checkpoint.CheckpointManager.__init__",
    "orbax.checkpoint.CheckpointManager.save",
    "etils.epath.gpath._GPath.mkdir",
    "tensorstore.open",
    "orbax.checkpoint.PyTreeCheckpointHandler.finalize",
    "etils.epath.gpath._GPath.rename",
    "etils.epath.gpath._GPath.rmtree",
    "treeheap_jax.storage.digests.file_sha256",
    "pathlib.Path.write_text",
)


ERRORS = ImportError("no module"), OSError(errno.ESTALE, "Stale file handle"), MemoryError()
POINTS = [("resuming", name) for name in RESUMING] + [("saving", name) for name in SAVING]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "function", "error"), [(*point, error) for point, error in zip(POINTS, cycle(ERRORS))], ids=str
)
def test_an_error_at_any_point_loses_no_saved_step(stopped, tmp_path, contents, phase, function, error):
    folder, real = shutil.copytree(stopped[0], tmp_path / "copy"), pkgutil.resolve_name(function)
    phases, failures, steps = ["resuming"], [], steps_folder(folder)
    before = {step: contents(steps / str(step)) for step in (11, 19)}

    def batches(seed, first):
        phases.append("saving")
        return NOISY.batches(seed, first)

    def failing(*arguments, **options):
        if phases[-1] == phase:
            failures.append(function)
            raise error
        return real(*arguments, **options)

    with mock.patch(function, failing), contextlib.suppress(Exception):  # Orbax wraps some errors in others.
        training.fit(dataclasses.replace(NOISY, batches=batches), folder, save_seconds=1000)
    assert failures and contents(steps / "19") == before[19]
    assert contents(steps / "11") == before[11] or 33 in snapshots.steps(steps)
    assert as_bytes(training.fit(NOISY, folder)) == stopped[1]


def test_another_learning_rate_and_a_short_call_do_not_compile_again():
    traces = []

    def counting(*arguments):
        traces.append(1)
        return squared_error(*arguments)

    job = make_job(False, counting)
    start = job.trainer.init([7], X[:2])
    steps = [losses.shape[1] for _, losses in job.trainer.run(start, job.batches, job.shared)]
    start.optimizer.hyperparams["learning_rate"][:] = 1e-30
    *_, (last, _) = job.trainer.run(start, job.batches, job.shared)
    assert steps == [8, 3] * 3 and len(traces) == 1
    np.testing.assert_allclose(*(s.variables["params"]["Dense_0"]["kernel"] for s in (last, start)))


def test_batches_may_change_their_length():
    def mean_token(model, variables, tokens, shared, key):
        return training.Loss(tokens.sum() + 0 * model.apply(variables, jnp.ones((1, 3))).sum(), tokens.size)

    trainer = training.Trainer(Network([], False), mean_token, training.Recipe(epochs=1, batch=2), 5)
    batches = lambda seed, first: (np.full((2, 3 + step // 2 % 2), float(step)) for step in count(first))  # noqa: E731
    losses = [losses for _, losses in trainer.run(trainer.init([0], X), batches)]
    assert np.hstack(losses).tolist() == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("batches", "message"), [([np.zeros(3, int)] * 99, "4 rows"), ([np.zeros(4, int)] * 2, "after step 2")]
)
def test_unusable_batches_are_named(batches, message):
    with pytest.raises(InputError, match=message):
        training.fit(dataclasses.replace(PLAIN, batches=lambda *_: iter(batches)))
