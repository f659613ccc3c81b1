"""Schedules, optimisers, losses, augmentation and starts."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from support import TINY, assert_close, assert_identical, random_kernel, reference_penalty, tiny_config
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from ortho_jax import InputError, data, storage
from ortho_jax.data.augmentation import Augmentation
from ortho_jax.reports.training import write_report
from ortho_jax.training import feeding, history, load_backbone, load_config, optimizers, resuming, step, train
from ortho_jax.training.batch_norm import managed_norms
from ortho_jax.training.config import resolve
from ortho_jax.training.trainer import Trainer
from ortho_jax.workdir import open_workdir

KEYS = jax.random.split(jax.random.key(0), 100)


def trainer_for(config):
    digits = data.read(config.data.source)
    return Trainer(config, digits, feeding.partition(digits, config.data))


def optimizer_section(**fields):
    return tiny_config(**{f"optimizer__{name}": value for name, value in fields.items()}).optimizer


@pytest.mark.parametrize(
    ("name", "after_warmup"),
    [
        ("linear", 1 - np.arange(16) / 16),
        ("cosine", (1 + np.cos(np.pi * np.arange(16) / 16)) / 2),
        ("steps", [1] * 6 + [0.1] * 10),
    ],
)
def test_schedules_warm_up_and_follow_the_length(name, after_warmup):
    section = optimizer_section(schedule=name, warmup=0.2, learning_rate=1.0)
    rates = jax.vmap(optimizers.make_schedule(section, steps_per_epoch=5, num_epochs=4))(jnp.arange(20))
    assert_close(rates, [0.2, 0.4, 0.6, 0.8, *after_warmup])


def updates_of(optimizer, params):
    state = optimizer.init(params)
    for seed in range(3):
        gradients = jax.tree.map(lambda leaf: 1e-3 * random_kernel(leaf.shape, seed), params)  # noqa: B023
        updates, state = jax.jit(optimizer.update)(gradients, state, params)
    return updates


def test_weight_decay_is_adamw_on_the_kernels_alone():
    params = {"kernel": random_kernel((3, 4)), "bias": np.ones(4, np.float32)}
    ours = optimizers.make_optimizer(optimizer_section(weight_decay=0.3), lambda _: 0.1)
    reference = optax.adamw(0.1, weight_decay=0.3, mask={"kernel": True, "bias": False})
    jax.tree.map(assert_close, updates_of(ours, params), updates_of(reference, params))


@settings(max_examples=4)
@given(st.sampled_from([(3, 3, 8, 6), (1, 1, 4, 24), (3, 5, 15)]), st.sampled_from([1, 3, 5]))
def test_muon_equals_optax(shape, iterations):
    section = optimizer_section(name="muon", weight_decay=0.2, muon_iterations=iterations)
    kernel = {"kernel": random_kernel(shape, 9)}
    ours = updates_of(optimizers.make_optimizer(section, lambda _: 0.1), kernel)
    options = {"ns_steps": iterations, "beta": 0.9, "weight_decay": 0.2, "preconditioning": "schatten"}
    # Optax corrects the momentum's bias, which changes its mix in the first steps, so both get ours.
    reference = optax.chain(optax.trace(0.9, nesterov=True), optax.contrib.muon(0.1, **options | {"beta": 0.0}))
    gradient_shape = {"kernel": kernel["kernel"].reshape(-1, shape[-1])}
    assert_close(ours["kernel"].reshape(-1, shape[-1]), updates_of(reference, gradient_shape)["kernel"], 1e-3)


def test_muon_stays_finite_on_gradients_of_low_rank_or_zero():
    optimizer = optimizers.make_optimizer(optimizer_section(name="muon", muon_iterations=5), lambda _: 1.0)
    gradients = {"zero": np.zeros((1, 64, 64), np.float32), "line": random_kernel((1, 64, 1)) * random_kernel((1, 64))}
    updates, _ = optimizer.update(gradients, optimizer.init(gradients))
    assert not updates["zero"].any() and 0.6 < np.linalg.norm(updates["line"]) < 1.2


def test_the_loss_smooths_labels_and_weighs_classes():
    logits, labels, weights = 5 * random_kernel((6, 3)), np.array([0, 0, 0, 0, 1, 2]), np.float32([0.5, 2, 2])
    smoothed = optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(3)[labels], 0.2)).mean()
    assert_close(step.cross_entropy(logits, labels, smoothing=0.2, class_weights=None), smoothed)
    balanced = log_loss(labels, np.asarray(jax.nn.softmax(logits)), sample_weight=weights[labels])
    assert_close(step.cross_entropy(logits, labels, smoothing=0, class_weights=weights), balanced)


def test_vertical_flips_colours_and_sharp_shifts():
    image = np.random.default_rng(0).uniform(0.3, 0.6, (5, 5, 3)).astype(np.float32)

    def variants(**options):
        return np.asarray(jax.vmap(Augmentation(**options), (0, None))(KEYS, image))

    flipped = variants(flip=True, vertical_flip=True)
    assert set(flipped[:, 0, 0, 0]) == set(image[::4, ::4, 0].ravel())
    brightness = variants(color=0.2).mean((1, 2, 3)) / image.mean()
    assert 0.8 <= brightness.min() < 0.83 and 1.17 < brightness.max() <= 1.2
    shifted = variants(translation=0.3, interpolate=False)
    assert set(shifted.ravel()) == set(image.ravel()) and len(set(shifted[:, 2, 2, 0])) == 9


def test_a_config_brings_its_own_optimiser_and_augmentation(tmp_path):
    (tmp_path / "mine.py").write_text("def blank(key, image):\n    return 0 * image\n")
    config = tiny_config(num_epochs=1, augmentation__function=f"{tmp_path}/mine.py:blank")
    config.optimizer.function = lambda schedule: optax.set_to_zero()
    train(config, tmp_path / "run")
    after, before = load_backbone(tmp_path / "run", TINY).variables, trainer_for(config).initial_state().variables
    assert_identical(after["params"], before["params"])
    assert history.read_history(tmp_path / "run")[0]["loss"] > 1  # Blank images tell nothing.
    assert after["batch_stats"]["first_norm"]["var"].max() < 1
    assert "<lambda>" in storage.read_json(tmp_path / "run/config.json")["config"]["optimizer"]["function"]
    with pytest.raises(InputError, match=r"such as optax\.lion"):
        resolve(tiny_config(optimizer__function=optax.lion(1e-3)))


@pytest.mark.parametrize("batch_size", [31, 32])
def test_a_lazy_penalty_acts_on_every_second_step_at_twice_the_weight(batch_size):
    changes = {"penalty__every": 2, "penalty__weight": 5.0, "penalty__dense": True, "batch_size": batch_size}
    changes |= {"optimizer__function": optax.sgd, "optimizer__learning_rate": 1e-3}

    def two_steps(trainer):
        state, seen = trainer.devices.replicate(trainer.initial_state()), []
        for batch in trainer.feed(np.arange(2 * batch_size).reshape(2, -1)):
            state = trainer.train_step(state, batch)
            seen.append(np.array(state.variables["params"]["head"]["kernel"]))
        return seen

    lazy, plain = (two_steps(trainer_for(tiny_config(**changes | own))) for own in ({}, {"penalty__weight": 0.0}))
    assert_close(lazy[0], plain[0])
    assert_close(plain[1] - lazy[1], 1e-3 * 2 * 5.0 * reference_penalty(lazy[0], ())[1], 1e-3)


def test_a_stretched_schedule_learns_logs_and_cannot_be_lengthened(tmp_path):
    changes = {"optimizer__name": "muon", "optimizer__schedule": "linear", "optimizer__learning_rate": 0.03}
    changes |= {"penalty__every": 16, "model__orthogonal_start": True, "num_epochs": 99}
    assert train(tiny_config(max_steps=30, **changes), tmp_path)["test_accuracy"] > 0.9
    log = history.read_history(tmp_path)
    assert [("penalty" in record, record["step"]) for record in log] == [(False, 12), (True, 24), (True, 36)]
    with pytest.raises(InputError, match=r"go on with --config\.max_steps=30"):
        train(tiny_config(max_steps=60, **changes), tmp_path)


def test_an_orthogonal_start_is_at_the_minimum():
    params = trainer_for(tiny_config(model__orthogonal_start=True)).initial_state().variables["params"]
    assert reference_penalty(params["first"]["kernel"], (1, 1))[0] == pytest.approx(8 - 3)
    assert reference_penalty(params["second"]["kernel"], (2, 2))[0] < 1e-9


@pytest.mark.parametrize("source", ["digits:34", "digits:345"])
def test_a_fitted_head_classifies_before_any_step_and_statistics_can_stand_still(source, trained_run, tmp_path):
    changes = {"model__weights": str(trained_run), "model__fit_head": True, "model__freeze_statistics": True}
    config = tiny_config(data__source=source, num_epochs=1, optimizer__learning_rate=0.0, **changes)
    assert train(config, tmp_path)["test_accuracy"] > 0.9
    assert_identical(*(load_backbone(run, TINY).variables["batch_stats"] for run in (tmp_path, trained_run)))


def test_an_early_head_trains_the_early_stages_and_leaves_the_last(backbones, tmp_path):
    changes = {"data.source": "digits:01", "data.image_size": 8, "model.weights": str(backbones[0]), "batch_size": 31}
    changes |= {"max_steps": 9, "model.freeze_statistics": True, "penalty.weight": 0}
    config = load_config("finetune_resnet18", changes | {"optimizer.name": "adam", "optimizer.learning_rate": 1e-3})
    assert train(config, tmp_path, report=write_report)["test_accuracy"] > 0.9
    before, after = (load_backbone(source).variables["params"] for source in (backbones[0], tmp_path))
    assert after["predictions"]["kernel"].shape == (3 * (4 + 8), 2)
    assert not np.array_equal(before["layer2_0_conv1"]["kernel"], after["layer2_0_conv1"]["kernel"])
    assert_identical(before["layer3_0_conv1"], after["layer3_0_conv1"])
    results = storage.read_json(tmp_path / "results.json")
    assert results["metrics"]["accuracy"] == pytest.approx(results["metrics"]["test_accuracy"])
    assert results["intervals"]["accuracy"][0] < results["metrics"]["accuracy"] and (tmp_path / "report.html").exists()


def test_published_weights_get_the_scale_free_penalty_unless_the_run_has_begun_without():
    published, begun = tiny_config(model__weights="timm/resnet18.a1_in1k"), {"config": {"penalty": {"weight": 0.01}}}
    cases = [(published, None), (published, begun), (load_config("ocnn_resnet"), None)]
    assert [resuming.with_penalty_settled(*case).penalty.scale_free for case in cases] == [True, False, False]


def test_a_masked_batch_norm_pools_over_devices(on_cpu):
    class Masked(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.BatchNorm(use_running_average=False)(x, mask=x < 100)

    x = random_kernel((4, 3, 2))
    x[:, 0] = 1000
    variables = Masked().init(KEYS[0], x[0])

    def apply(x):
        with managed_norms("devices", ()):
            return Masked().apply(variables, x, mutable="batch_stats")[1]["batch_stats"]["BatchNorm_0"]["mean"]

    assert_close(jax.pmap(apply, "devices")(x)[0], 0.01 * x[:, 1:].mean((0, 1)))


def test_events_are_tensorboards_and_no_file_of_the_users_is_touched(tmp_path):
    theirs = tmp_path / "run/tensorboard/events.out.tfevents.1.mine"
    storage.write_atomically(theirs, "mine")
    for _ in range(2):
        with open_workdir(tmp_path / "run", "train") as workdir:
            history.Logs(workdir, [{"epoch": 1, "loss": 0.5}])
    writer = EventsWriter(str(tmp_path / "events"))
    writer.write_event(Event(step=1, summary=scalar("loss", 0.5)))
    writer.close()
    (ours,) = set(theirs.parent.iterdir()) - {theirs}
    assert theirs.read_text() == "mine" and ours.stat().st_size > 16
    assert next(tmp_path.glob("events*")).read_bytes().endswith(ours.read_bytes())


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "checkpoints/notes.txt"])
def test_train_replaces_no_file_of_the_users(name, tmp_path):
    storage.write_atomically(tmp_path / name, "mine")
    with pytest.raises(InputError, match="did not write"):
        train(tiny_config(), tmp_path)
    assert (tmp_path / name).read_text() == "mine"
