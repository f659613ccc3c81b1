import errno
import json
import shutil
import signal
import socket
import time

import jax
import numpy as np
import pytest
from support import ROOT, TINY, TINY_FIELDS, assert_close, assert_identical, finish, launch, tiny_config

from ortho_jax import InputError, data, find_layers, orthogonal_penalty, storage
from ortho_jax.data.augmentation import Augmentation
from ortho_jax.training import checkpoints, feeding, history, load_backbone, load_config, train
from ortho_jax.training.config import resolve
from ortho_jax.training.overrides import differences
from ortho_jax.training.trainer import Trainer
from ortho_jax.workdir import open_workdir


def weights(workdir):
    return load_backbone(workdir, TINY).variables


def records(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def launch_tiny(workdir, *flags, **options):
    fields = [f"--config.{name}={value}" for name, value in TINY_FIELDS.items()]
    return launch("train", "--config=ocnn_resnet20", *fields, *flags, f"--workdir={workdir}", **options)


def test_learns_logs_and_exports_the_best_model(trained_run):
    results, log = storage.read_json(trained_run / "results.json"), records(trained_run)
    assert results["metrics"]["test_accuracy"] > 0.85
    assert log[-1]["penalty"] < log[0]["penalty"] and log[-1]["loss"] < log[0]["loss"]
    assert [record["learning_rate"] for record in log] == pytest.approx([0.01, 0.01, 0.001])
    assert b"excess_penalty" in next((trained_run / "tensorboard").iterdir()).read_bytes()

    # Scored again in one batch, from the export alone: every example counts once.
    digits, backbone = data.read("digits:012"), load_backbone(trained_run, TINY)
    parts = feeding.partition(digits, tiny_config().data)
    assert sorted(np.r_[parts.train, parts.validation, parts.test]) == list(range(len(digits)))
    for name in ("validation", "test"):
        part = digits.take(getattr(parts, name))
        logits = backbone.model.apply(backbone.variables, backbone.preprocessing(part.images), train=False)
        loss = -jax.nn.log_softmax(logits)[np.arange(len(part)), part.labels].mean()
        assert len(part) % 31 and results["metrics"][f"{name}_loss"] == pytest.approx(float(loss), rel=1e-4)
    assert results["metrics"]["validation_loss"] == min(record["validation_loss"] for record in log)


def test_the_penalty_makes_kernels_more_orthogonal(trained_run, tmp_path):
    train(tiny_config(penalty__weight=0.0), tmp_path)
    layers = find_layers(load_backbone(tmp_path, TINY).model, np.zeros((1, 8, 8, 3), np.float32), train=False)
    assert orthogonal_penalty(weights(trained_run), layers) < 0.8 * orthogonal_penalty(weights(tmp_path), layers)


@pytest.mark.parametrize(
    "model",
    [{}, {"model__name": "alexnet", "model__width": 0.02, "model__options__transition": True, "data__image_size": 63}],
)
def test_one_and_four_devices_agree(model, monkeypatch, on_cpu):
    config, digits = tiny_config(batch_size=32, optimizer__name="nesterov", **model), data.read("digits:012")

    def after_two_steps(count):
        trainer = Trainer(config, digits, feeding.partition(digits, config.data))
        assert len(trainer.devices.members) == count
        state = trainer.devices.replicate(trainer.initial_state())
        for batch in trainer.feed(np.arange(64).reshape(2, 32)):
            state = trainer.train_step(state, batch)
        return jax.device_get((state.variables, state.sums))

    four = after_two_steps(4)
    monkeypatch.setattr(jax, "devices", lambda first=jax.devices()[:1]: first)  # noqa: B008
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-3), four, after_two_steps(1))


def test_sigkill_and_ctrl_c_then_rerun_is_bit_identical(tmp_path):
    flag = "--config.num_epochs=14"
    unbroken = launch_tiny(tmp_path / "unbroken", flag)
    workdir = tmp_path / "a broken run"
    for epoch, stop in ((2, signal.SIGKILL), (5, signal.SIGINT)):
        process = launch_tiny(workdir.name, flag, cwd=tmp_path)
        while max(checkpoints.saved_epochs(workdir / "checkpoints"), default=0) < epoch:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.005)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[0]
        assert not (workdir / "results.json").exists()
    assert "Resuming" in finish(launch_tiny(workdir, flag))
    finish(unbroken)
    for name in ("export.safetensors", "metrics.jsonl", "results.json"):
        assert (workdir / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_two_hosts_agree_with_one_and_resume(tmp_path):
    flags = "--config.batch_size=32", "--config.optimizer.name=nesterov"
    for epochs in (1, 2):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            cluster = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
        hosts = [
            launch_tiny(
                tmp_path / "two",
                *flags,
                f"--config.num_epochs={epochs}",
                "--distributed",
                env=cluster | {"JAX_PROCESS_ID": str(rank), "JAX_PLATFORMS": "cpu"},
            )
            for rank in range(2)
        ]
        outputs = [finish(host) for host in hosts]
    assert all("Resuming after epoch 1" in output for output in outputs)
    finish(launch_tiny(tmp_path / "one", *flags, "--config.num_epochs=2"))
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-3), weights(tmp_path / "two"), weights(tmp_path / "one"))
    # What two hosts saved, one can continue.
    assert "Resuming after epoch 2" in finish(launch_tiny(tmp_path / "two", *flags))


def test_more_epochs_continue_and_other_changes_are_refused(trained_run, tmp_path):
    train(tiny_config(num_epochs=2), tmp_path)
    with pytest.raises(InputError, match=r"penalty.weight was 0.01, now 0.02"):
        train(tiny_config(penalty__weight=0.02), tmp_path)
    with pytest.raises(InputError, match="num_epochs was 2, now 1"):
        train(tiny_config(num_epochs=1), tmp_path)
    with pytest.raises(InputError, match="other data"):
        train(tiny_config(data__source="digits:345"), tmp_path)
    train(tiny_config(), tmp_path)
    assert_identical(weights(tmp_path), weights(trained_run))


def test_a_damaged_checkpoint_falls_back_to_the_one_before(trained_run, tmp_path):
    def damage(epoch):
        largest = max((workdir / "checkpoints" / epoch).rglob("d/*"), key=lambda path: path.stat().st_size)
        content = bytearray(largest.read_bytes())
        content[len(content) // 2] ^= 1
        largest.write_bytes(content)

    workdir = shutil.copytree(trained_run, tmp_path / "run")
    damage("3")
    train(tiny_config(), workdir)
    assert_identical(weights(workdir), weights(trained_run))
    assert len(list(workdir.glob("damaged-checkpoint-3-*"))) == 1
    damage("3"), damage("2")
    with pytest.raises(InputError, match="Every checkpoint"):
        train(tiny_config(), workdir)


def test_divergence_keeps_the_last_good_checkpoint(trained_run, tmp_path, monkeypatch):
    workdir = shutil.copytree(trained_run, tmp_path / "run")
    monkeypatch.setattr(Augmentation, "__call__", lambda self, key, image: image * np.nan)
    with pytest.raises(InputError, match="non-finite in epoch 4"):
        train(tiny_config(num_epochs=6), workdir)
    assert checkpoints.saved_epochs(workdir / "checkpoints") == [2, 3]
    assert_identical(weights(workdir), weights(trained_run))


def test_one_run_to_a_workdir(tmp_path):
    with open_workdir(tmp_path, "train"), pytest.raises(InputError, match="Another run"):
        train(tiny_config(), tmp_path)


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    storage.write_atomically(tmp_path / "file", "old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space left.*file"):
        storage.write_atomically(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_array_files_are_as_readable_as_other_files(tmp_path):
    storage.write_atomically(tmp_path / "text", "")
    storage.write_arrays(tmp_path / "arrays", {"zeros": np.zeros(3)}, {})
    assert (tmp_path / "arrays").stat().st_mode == (tmp_path / "text").stat().st_mode
    assert len(list(tmp_path.iterdir())) == 2


def test_streaming_gives_the_resident_result(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "RESIDENT_BYTES", 0)
    for epochs in (1, 3):
        train(tiny_config(num_epochs=epochs), tmp_path)
    jax.tree.map(lambda a, b: assert_close(a, b, 1e-3), weights(tmp_path), weights(trained_run))


def test_fine_tuning_keeps_frozen_layers_bit_identical(trained_run, tmp_path):
    changes = {"model__weights": str(trained_run), "model__frozen": ("first*",), "model__dtype": "bfloat16"}
    assert train(tiny_config(data__source="digits:3456", **changes), tmp_path)["test_accuracy"] > 0.7
    before, after = weights(trained_run), weights(tmp_path)
    for collection, layer in (("params", "first"), ("params", "first_norm"), ("batch_stats", "first_norm")):
        assert_identical(before[collection][layer], after[collection][layer])
    assert not np.array_equal(before["batch_stats"]["second_norm"]["mean"], after["batch_stats"]["second_norm"]["mean"])
    assert after["params"]["head"]["bias"].shape == (4,) and after["params"]["second"]["kernel"].dtype == np.float32


def test_an_export_never_imports_by_itself_and_checks_its_content(trained_run, tmp_path):
    with pytest.raises(InputError, match="--module"):
        load_backbone(trained_run)
    content = (trained_run / "export.safetensors").read_bytes()
    for broken in (content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        (tmp_path / "export.safetensors").write_bytes(broken)
        with pytest.raises(InputError, match="damaged"):
            load_backbone(tmp_path, TINY)


def test_early_stopping_waits_for_the_last_decay():
    worsening = [{"epoch": epoch, "validation_loss": epoch} for epoch in range(1, 30)]
    stops = [n for n in range(1, 30) if history.is_finished(worsening[:n], 100, patience=3, last_decay=10)]
    assert stops[0] == 13 and history.best_epoch(worsening) == 1


def test_augmentation_moves_the_image_within_its_bounds():
    image, keys = np.zeros((21, 21, 1), np.float32), jax.random.split(jax.random.key(0), 200)
    image[10, 16] = 1

    def centres(augmentation):
        moved = np.asarray(jax.vmap(augmentation, (0, None))(keys, image))[..., 0]
        return [np.sum(moved * axis, (1, 2)) / moved.sum((1, 2)) - 10 for axis in np.indices((21, 21))]

    assert set(centres(Augmentation(flip=True))[1]) == {-6, 6}
    assert 1.9 < np.abs(centres(Augmentation(translation=0.1))[0]).max() <= 2.1
    assert 27 < np.abs(np.degrees(np.arctan2(*centres(Augmentation(rotation=30))))).max() < 31


@pytest.mark.parametrize("name", ["resnet", "densenet", "inception", "inception_resnet", "resnet20", "resnet_fast"])
def test_baselines_differ_only_in_the_weight(name):
    baseline, ocnn = (load_config(f"{arm}_{name}").to_dict() for arm in ("baseline", "ocnn"))
    assert differences(baseline, ocnn) == {"penalty.weight": (0.0, 0.001 if name == "resnet_fast" else 0.01)}


def test_the_thesis_protocol_and_every_shipped_config():
    config = load_config("ocnn_resnet")
    assert (config.data.source, config.data.validation_fraction, config.model.name) == (
        "tfds:cifar10",
        0.1,
        "resnet50v2",
    )
    assert (config.batch_size, config.num_epochs, config.penalty.weight) == (256, 200, 0.01)
    assert (config.optimizer.learning_rate, config.optimizer.decay_epochs) == (1e-3, (80, 100, 120))
    for path in (ROOT / "configs").glob("[!_q]*.py"):
        resolve(load_config(path, {"data.source": "any"}))
