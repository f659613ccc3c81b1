"""Archives, TFDS, unreadable files and limits."""

import inspect
import io
import shutil
import sys
import zipfile
from unittest import mock

import imagecodecs
import numpy as np
import pytest
from data_support import RNG
from support import assert_identical, tiny_config

from ortho_jax import InputError, storage
from ortho_jax.data import decoding, read
from ortho_jax.data.dataset import LazyImages
from ortho_jax.data.layout import tfds_internals
from ortho_jax.data.sources import read_images


def test_all_bad_files_are_named_at_once(scans):
    (scans / "benign/img1.png").unlink()
    (scans / "benign/img2.png").write_text("not a picture")
    (scans / "benign/img3.png").write_bytes((scans / "benign/img3.png").read_bytes()[:80])
    shutil.copy(scans / "benign/img0.png", scans / "malignant/img1.png")  # No stand-in for the missing one.
    with pytest.raises(InputError, match=r"(?s)3 of 24.*img1.png: missing.*img2.png.*img3.png"):
        read(scans)


def test_archives(tmp_path):
    images, labels = RNG.integers(0, 256, (6, 7, 7, 3), dtype=np.uint8), np.array([10, 2, 10, 2, 10, 2])
    np.savez(
        tmp_path / "med.npz",
        train_images=images[:4],
        train_labels=labels[:4, None],
        test_images=images[4:],
        test_labels=labels[4:, None],
    )
    med = read(tmp_path / "med.npz")
    assert med.classes == ("2", "10") and list(med.splits) == ["train"] * 4 + ["test"] * 2
    np.savez(
        tmp_path / "own.npz",
        images=images.transpose(0, 3, 1, 2).astype(float),
        labels=labels,
        groups=[1, 1, 2, 2, 3, 3],
    )
    own = read(tmp_path / "own.npz")
    assert (
        list(own.digests) == list(med.digests) == list(read_images(list(images)).digests) and len(set(own.units)) == 3
    )
    np.savez(tmp_path / "pickle.npz", images=images, labels=np.array([{}] * 6))
    with pytest.raises(InputError, match="pickle"):
        read(tmp_path / "pickle.npz")


def test_limits_are_checked_before_decoding(scans, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="more than 5 images"):
        read(scans, limit=5)
    monkeypatch.setattr("ortho_jax.data.layout.archives.MAX_ARCHIVE_BYTES", 10)
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        archive.writestr("images.npy", "x" * 11)
    with pytest.raises(InputError, match="the limit"):
        read(tmp_path / "big.npz")
    monkeypatch.setattr("ortho_jax.data.formats.scan.MAX_PIXELS", 100)
    with pytest.raises(InputError, match="past the limit"):
        read(scans)


def test_large_sets_are_not_held(scans, monkeypatch):
    held = read(scans)
    monkeypatch.setattr(decoding, "_HELD_BYTES", 1000)
    lazy = read(scans).take(np.array([5]))
    assert isinstance(lazy.images, LazyImages)
    assert_identical(lazy.images[0], held.images[5])


@pytest.mark.parametrize("side", [8, None])
def test_tfds(tmp_path, side):
    import tensorflow_datasets as tfds
    from etils import epath

    from ortho_jax.training import train

    tfds_internals.stay_offline()
    images = RNG.integers(0, 256, (40, 8, 8, 3), dtype=np.uint8)

    class Swatches(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name = f"swatches{side or ''}"  # TFDS remembers where it found a name.
        VERSION, pkg_dir_path = tfds.core.Version("1.0.0"), epath.Path(tmp_path)

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(side, side, 3)),
                "label": tfds.features.ClassLabel(names=["odd", "even"]),
            }
            return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features), disable_shuffling=True)

        def _split_generators(self, _):
            return {"train": self._generate_examples(range(30)), "test": self._generate_examples(range(30, 40))}

        def _generate_examples(self, indices):
            for index in indices:
                yield index, {"image": io.BytesIO(imagecodecs.png_encode(images[index])), "label": 1 - index % 2}

    Swatches(file_format="array_record").download_and_prepare()
    for data in (read(f"tfds:{Swatches.name}") for _ in range(2)):  # The second comes from the cache.
        assert_identical(data.images, images)
        assert [data.classes[label] for label in data.labels[:2]] == ["even", "odd"]
    if side:
        train(tiny_config(data__source="tfds:swatches8", num_epochs=1), tmp_path / "run")
        assert storage.read_json(tmp_path / "run/results.json")["num_examples"] == {
            "train": 27,
            "validation": 3,
            "test": 10,
        }


def test_tfds_with_several_labels_gives_findings(tmp_path):
    import tensorflow_datasets as tfds
    from etils import epath

    tfds_internals.stay_offline()
    present = [[], [0], [1, 2], [0, 2]]

    class Scenes(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION, pkg_dir_path = tfds.core.Version("1.0.0"), epath.Path(tmp_path)

        def _info(self):
            labels = tfds.features.Sequence(tfds.features.ClassLabel(names=["sea", "sky", "sand"]))
            features = tfds.features.FeaturesDict({"image": tfds.features.Image(shape=(4, 4, 3)), "labels": labels})
            return self.dataset_info_from_configs(features=features, disable_shuffling=True)

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for index, labels in enumerate(present):
                image = imagecodecs.png_encode(RNG.integers(0, 256, (4, 4, 3), dtype=np.uint8))
                yield index, {"image": io.BytesIO(image), "labels": labels}

    Scenes(file_format="array_record").download_and_prepare()
    data = read("tfds:scenes")
    assert data.classes == ("sea", "sky", "sand")
    assert [np.flatnonzero(row).tolist() for row in data.findings] == present


def test_preparing_a_tfds_set_needs_tensorflow_and_keeps_it_off_the_gpu(monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds, "list_builders", lambda with_community_datasets: ["horses_or_humans"])
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install ".\[tfds\]"'):
        read("tfds:horses_or_humans")
    calls = mock.Mock()
    calls.builder.side_effect = OSError("no network")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setitem(sys.modules, "tensorflow", calls)
    monkeypatch.setattr(tfds, "builder", calls.builder)
    with pytest.raises(InputError, match="no network"):
        read("tfds:horses_or_humans")
    assert calls.mock_calls[0] == mock.call.config.set_visible_devices([], "GPU")


def test_tfds_still_has_the_internals_that_we_set():
    from tensorflow_datasets.core.download import downloader
    from tensorflow_datasets.core.utils import gcs_utils

    assert "_is_gcs_disabled" in inspect.getsource(gcs_utils.gcs_listdir)
    assert "total=MAX_RETRIES" in inspect.getsource(downloader)


def test_benchmarks_get_no_note_about_patients(tmp_path, monkeypatch):
    images, labels = RNG.integers(0, 256, (6, 4, 4), dtype=np.uint8), [0, 1] * 3
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=labels, test_images=images // 2, test_labels=labels)
    assert "patient" in read(tmp_path / "a.npz").notes[0] and not read("digits:01").notes
    monkeypatch.setattr("ortho_jax.data.sources._BENCHMARK_SIZE", 10)
    assert not read(tmp_path / "a.npz").notes
