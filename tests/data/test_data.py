"""Archives, TFDS, unreadable files and limits."""

import io
import shutil
import zipfile

import imagecodecs
import numpy as np
import pytest
from data_support import RNG
from support import assert_identical, tiny_config

from ortho_jax import InputError, storage
from ortho_jax.data import loading, read
from ortho_jax.data.dataset import LazyImages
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
    monkeypatch.setattr(loading, "_HELD_BYTES", 1000)
    lazy = read(scans).take(np.array([5]))
    assert isinstance(lazy.images, LazyImages)
    assert_identical(lazy.images[0], held.images[5])


@pytest.mark.parametrize("side", [8, None])
def test_tfds(tmp_path, monkeypatch, side):
    import tensorflow_datasets as tfds
    from etils import epath

    from ortho_jax.training import train

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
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
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install ".\[tfds\]"'):
        read("tfds:horses_or_humans")
