"""Near-copies share a fold, and look-alikes do not."""

import io

import numpy as np
import pytest
from data_support import RNG, same_groups, tissue
from PIL import Image

from ortho_jax.data import copies, read


def as_jpeg(image):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=70)
    return Image.open(buffer)


CHANGES = {
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_270),
    "rotated": lambda image: image.rotate(12, Image.Resampling.BILINEAR),
    "resized": lambda image: image.resize((90, 70)),
    "re-saved": lambda image: as_jpeg(image.convert("RGB")),
    "darker": lambda image: image.point(lambda value: value * 0.8),
}


def groups_of(images):
    return copies.near_copy_groups([copies.sketch(np.atleast_3d(np.asarray(image))) for image in images])


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_found(change):
    originals = [Image.fromarray(tissue(seed)) for seed in range(20)]
    assert same_groups(groups_of([*originals, *map(CHANGES[change], originals)]), [*range(20)] * 2)


def test_look_alikes_are_not_chained():
    rows, columns = np.indices((48, 48))
    chequer, lesion = 60 * ((rows // 3 + columns // 3) % 2), 100 * ((rows - 18) ** 2 + (columns - 28) ** 2 < 80)
    images = [tissue(seed, 48, 48) / 2 + shared for seed in range(60) for shared in [(chequer, lesion)[seed % 2]]]
    for side in range(3, 23):  # Masked nodules: little but an outline on black.
        images += [
            np.pad(tissue(100 + 2 * side + k, side, side), (32 - side // 2, 32 - (side + 1) // 2)) for k in (0, 1)
        ]
    assert len(set(groups_of(images))) == len(images)


def test_a_slow_film_does_not_become_one_group():
    angles = np.linspace(0, 1.5, 6, endpoint=False)
    frames = [
        np.cos(angle) * (tissue(n) - 128.0) + np.sin(angle) * (tissue(n + 1) - 128.0)
        for n in range(12)
        for angle in angles
    ]
    assert np.bincount(groups_of(frames)).max() <= 24


def test_large_sets_are_searched_in_parts(monkeypatch):
    monkeypatch.setattr(copies, "_ALL_PAIRS", 10)
    monkeypatch.setattr(copies, "_LEAF", 16)
    images = [tissue(seed) for seed in range(30)]
    assert same_groups(groups_of([*images, *(image.T for image in images)]), [*range(30)] * 2)


def test_copies_share_a_unit_across_splits_but_not_an_exact_one(tmp_path):
    images = np.stack([tissue(seed) for seed in range(8)])
    np.savez(
        tmp_path / "a.npz",
        train_images=images,
        train_labels=np.arange(8) % 2,
        test_images=images[:2, ::-1],
        test_labels=[0, 1],
    )
    data = read(tmp_path / "a.npz")
    assert data.units.tolist() == [*range(8), 0, 1] and data.copies.tolist() == [0, 1, *[-1] * 6, 0, 1]
    assert data.with_exact_units().units.tolist() == list(range(10)) and len(set(data.patients)) == 8


def test_tiny_images_match_only_their_exact_turns():
    images = list(RNG.integers(0, 256, (5, 6, 8), np.uint8))
    assert groups_of([*images, np.rot90(images[1]), images[2] // 2]).tolist() == [0, 1, 2, 3, 4, 1, 5]


def test_signatures_notice_a_copy_of_a_known_image():
    known = copies.signatures([tissue(seed)[..., None] for seed in range(10)])
    new = [np.asarray(as_jpeg(Image.fromarray(tissue(seed).T)))[..., None] for seed in (3, 30)]
    assert copies.matches(copies.signatures(new), known).tolist() == [True, False]
