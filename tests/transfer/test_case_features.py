"""A whole case as blocks of features."""

import dataclasses

import numpy as np
import pytest
from support import assert_close
from transfer_support import quadrants, random_images, whole_cases

from ortho_jax import InputError
from ortho_jax.data.sources import read_images
from ortho_jax.transfer.features import CaseFeatures, FeatureExtractor
from ortho_jax.transfer.features.covariates import Covariate
from ortho_jax.transfer.recipes import RECIPES


def reader(*covariates):
    return CaseFeatures(FeatureExtractor(quadrants, 8), covariates)


def of_slices(volume):
    return quadrants(np.repeat(volume[..., None], 3, -1))


def test_slices_are_pooled_and_sequences_joined():
    t2 = [random_images(count, 8, 8, seed=count) for count in (1, 3, 60, 7)]  # They straddle the batches.
    adc = random_images(4, 1, 8, 8)
    data = whole_cases({"t2": t2, "adc": adc})
    features = reader().fit(data).transform(data)
    assert [(block.name, block.parts) for block in features.blocks] == [("t2", (4, 4, 4)), ("adc", (4,))]
    for row, volume, middle, single in zip(features.values, t2, [(0, 1), (0, 3), (15, 45), (1, 6)], adc, strict=True):
        each = of_slices(volume)
        assert_close(row, [*each.mean(0), *each[slice(*middle)].mean(0), *each.max(0), *of_slices(single)[0]])


def test_a_lesion_in_any_one_slice_of_the_second_sequence_is_found():
    labels, first, second = np.arange(60) % 2, random_images(60, 3, 8, 8), random_images(60, 30, 8, 8, seed=1) / 2
    for case in np.flatnonzero(labels):
        second[case, case // 2, :4, :4] += 0.4
    data = whole_cases({"t2": first, "dwi": second})
    fit = RECIPES["default"].fit(reader().fit(data).transform(data), labels, np.arange(60) % 5)
    assert np.mean(fit.inner_scores.argmax(1) == labels) > 0.95 and fit.choices["weight_dwi"] > 0.9


def test_deep_images_that_differ_only_in_their_values_are_told_apart():
    labels = np.arange(40) % 2
    data = read_images(
        [(800 + 400 * label + 300 * random_images(8, 8, seed=i)).astype(np.uint16) for i, label in enumerate(labels)]
    )
    fit = RECIPES["default"].fit(reader().fit(data).transform(data), labels, np.arange(40) % 5)
    assert (fit.inner_scores.argmax(1) == labels).all() and fit.choices["weight_intensities"] > 0.9


def test_a_model_of_single_pictures_takes_one_picture_of_a_volume():
    volumes = random_images(2, 5, 8, 8)
    fitted = reader().fit(whole_cases({"": random_images(3, 1, 8, 8)}))
    assert_close(fitted.transform(whole_cases({"": volumes})).values, of_slices(volumes[:, 2]))


def test_a_missing_sequence_is_refused():
    volumes = random_images(2, 1, 8, 8)
    with pytest.raises(InputError, match="needs the sequences t2, adc"):
        reader().fit(whole_cases({"t2": volumes, "adc": volumes})).transform(whole_cases({"t2": volumes}))


def test_measurements_do_not_depend_on_the_other_cases():
    sizes = {"size/ct/1/volume": np.array([99.0, 9, np.nan]), "size/ct/2/volume": np.array([999.0, 0, np.nan])}
    intensities = {"intensity/ct/mean": np.array([-5.0, 70, 8])}
    data = whole_cases({"ct": random_images(3, 1, 8, 8)}, measurements=sizes | intensities)
    fitted = reader().fit(data)
    together = fitted.transform(data).only("measurement")
    assert [block.name for block in together.blocks] == ["intensities", "sizes"]
    assert_close(together.values[:2], [[-5, np.log(100), np.log(1000)], [70, np.log(10), 0]])
    others = data.take(np.array([1, 2]))
    del others.measurements["size/ct/2/volume"]  # No mask of theirs holds that structure.
    np.testing.assert_array_equal(fitted.transform(others).only("measurement").values, together.values[1:])


def test_covariates_may_be_numbers_or_categories_with_blanks(caplog):
    columns = {"Age": np.array(["61", "", "47,5", "NA"]), "zone": np.array(["PZ", "tz", "pz ", ""])}
    data = whole_cases({"": random_images(4, 1, 8, 8)}, columns=columns)
    fitted, blank = reader("age", "zone").fit(data), np.nan
    expected = [[61, 1, 0], [blank, 0, 1], [47.5, 1, 0], [blank, blank, blank]]
    np.testing.assert_array_equal(fitted.transform(data).only("covariate").values, expected)
    new = dataclasses.replace(data, columns=columns | {"zone": np.array(["TZ", "SV", "TZ", "TZ"])})
    np.testing.assert_array_equal(fitted.transform(new).values[:2, -2:], [[0, 1], [blank, blank]])
    with pytest.raises(InputError, match="'age' holds numbers, but also 'old'"):
        fitted.transform(dataclasses.replace(data, columns=columns | {"Age": np.array(["1", "2", "old", ""])}))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["", "NA"], "blank for every case"),
        ([*map(str, range(40, 80)), ">89"], "holds numbers, but also '>89'"),
        ([f"note {index}" for index in range(150)], "150 different values"),
    ],
)
def test_unusable_covariates_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        Covariate.from_cells("age", np.array(cells))


def test_a_few_numbered_stages_with_a_letter_are_categories():
    assert Covariate.from_cells("stage", np.array(["1", "2", "3", "3b", "2.0"])).levels == ("1", "2", "3", "3b")


def test_only_a_long_tailed_covariate_is_taken_as_a_logarithm():
    normal = np.random.default_rng(0).normal(size=200)
    ages, concentrations = (60 + 10 * normal).astype(str), np.append(np.exp(normal[1:]), 0).astype(str)
    assert_close(Covariate.from_cells("age", ages).encode(ages)[:, 0], 60 + 10 * normal)
    encoded = Covariate.from_cells("psa", concentrations).encode(concentrations)[:, 0]
    assert np.isfinite(encoded).all() and np.corrcoef(encoded[:-1], normal[1:])[0, 1] > 0.99
