"""Labels in their many forms, tables that must not be taken for features, and several tables."""

import numpy as np
import pytest
from data_support import RNG, fill, fill_many, follow, write_table
from hypothesis import given
from hypothesis import strategies as st

from ortho_jax import InputError
from ortho_jax.data import ReadOptions, read
from ortho_jax.data.ambiguity import Ambiguous
from ortho_jax.data.numerals import parse_numbers

FINDINGS = ("Effusion", "Mass", "Nodule")
PRESENT = np.array([[n >> bit & 1 for bit in range(3)] for n in range(8)] * 2)


@pytest.fixture
def table(tmp_path):
    """Writes 16 images, and returns a function that reads a table of them with these further columns."""
    names = [f"im{n}.png" for n in range(16)]
    fill(tmp_path, names)

    def read_table(header, rows, labelled=True, **options):
        rows = [[name, *(row if isinstance(row, list) else [row])] for name, row in zip(names, rows, strict=True)]
        path = write_table(tmp_path / "t.csv", header and f"image,{header}", rows)
        return read(path, ReadOptions(**options), labelled=labelled)

    return read_table


@pytest.mark.parametrize(
    "cell", ["|".join, "; ".join, ", ".join, " ".join, "+".join, str, lambda own: "|".join(own) or "No Finding"]
)
def test_findings_in_one_cell(table, cell):
    data = table(
        "Finding Labels", [cell([name for name, has in zip(FINDINGS, row, strict=True) if has]) for row in PRESENT]
    )
    assert data.outcome == "findings" and data.classes == FINDINGS
    np.testing.assert_array_equal(data.findings, PRESENT)


@pytest.mark.parametrize(
    "labels",
    [
        ["carcinoma, ductal", "carcinoma, lobular", "normal", "cyst"],
        ["3+3", "3+4", "4+3", "4+4"],
        ["tumor", "no tumor", "benign without callback", "benign"],
        ["HER2+", "ER+/PR+", "ER+/PR-", "triple negative"],
    ],
)
def test_classes_with_several_words_stay_classes(table, labels):
    assert set(table("label", labels * 4).classes) == set(labels)


def test_findings_in_columns_keep_their_unknowns(table):
    cells = PRESENT.astype(float).astype(str).astype(object)
    cells[0, 0], cells[1, 1], cells[2] = "", "-1.0", ""
    data = table("Sex,Age," + ",".join(FINDINGS), [[n % 2, 50 + n, *row] for n, row in enumerate(cells)])
    expected = PRESENT.copy()
    expected[0, 0] = expected[1, 1] = -1
    assert data.classes == FINDINGS and data.left_out == {"cases whose findings are all unknown": ["im2.png"]}
    np.testing.assert_array_equal(data.findings, np.delete(expected, 2, 0))
    merged = table(",".join(FINDINGS), PRESENT.tolist(), classes="Lump=Mass|Nodule")
    np.testing.assert_array_equal(merged.findings[:, 0], PRESENT[:, 1:].max(1))


@pytest.mark.parametrize("marks", [("0.0", "1.0"), ("FALSE", "TRUE"), ("", "x")])
def test_one_hot_columns(table, marks):
    rows = [[*(marks[n % 3 == k] for k in range(4)), n % 2] for n in range(16)]
    data = table("MEL,NV,BCC,UNK,flash", rows)
    assert [data.classes[label] for label in data.labels] == [["MEL", "NV", "BCC"][n % 3] for n in range(16)]


def test_unknown_in_a_column_of_0_and_1(table):
    cells = ["0", "1", "", "-1"] * 4
    assert table("label", cells).labels.tolist() == [0, 1] * 4
    assert table("label", cells, labelled=None).labels.tolist() == [0, 1, -1, -1] * 4
    assert table("label", cells, classes="-1,0,1").classes == ("-1", "0", "1")
    assert len(table("label", ["-1", "1"] * 8)) == 16


def test_labels_are_merged_ordered_and_left_out_by_a_flag(table):
    data = table("dx", ["BCC", "mel", "NEV", "other"] * 4, classes="nev,cancer=BCC|MEL")
    assert data.classes == ("NEV", "cancer") and data.labels.tolist() == [1, 1, 0] * 4
    with pytest.raises(InputError, match="--classes names scc"):
        table("dx", ["BCC", "NEV"] * 8, classes="NEV,SCC")


def test_grades_and_measurements_arrive_intact(table):
    values = RNG.normal(size=16).round(3) * 10
    data = table("target", [f"{value:.2f}".replace(".", ",") for value in values])
    assert data.outcome == "continuous"
    np.testing.assert_allclose(data.values, values)
    assert table("isup_grade", [10, 2, 0, 1] * 4).outcome == "grades"
    assert table("label", ["severe", "Mild", "moderate", "none"] * 4, outcome="grades").labels[:4].tolist() == [
        3,
        1,
        2,
        0,
    ]
    with pytest.raises(Ambiguous, match="order of the grades"):
        table("label", ["red", "green"] * 8, outcome="grades")


def test_the_label_is_inferred_only_if_one_column_can_hold_it(table):
    assert table("", ["sick", "well"] * 8).classes == table("Befund,age", [["sick", 3], ["well", 4]] * 8).classes
    with pytest.raises(InputError, match="no label column"):
        table("sex,site", [["f", "A"], ["m", "B"]] * 8)
    with pytest.raises(Ambiguous, match="no label column") as error:
        table("zone,ClinSig", [["PZ", "TRUE"], ["TZ", "FALSE"], ["AS", "FALSE"], ["TZ", "TRUE"]] * 4)
    assert list(error.value.readings) == ["--label_column=zone", "--label_column=ClinSig"]


def test_an_image_in_rows_with_different_labels(tmp_path):
    rows = [
        [f"{n}.png", name] for n, row in enumerate(PRESENT[1:8]) for name, has in zip(FINDINGS, row, strict=True) if has
    ]
    path = write_table(fill(tmp_path, [f"{n}.png" for n in range(7)]) / "t.csv", "path,label", rows)
    with pytest.raises(Ambiguous, match=r"2\.png in rows 4, 5") as error:
        read(path)
    np.testing.assert_array_equal(read(path, follow(error)).findings, PRESENT[1:8])


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1252", ("bénin", "maligné")), ("utf-16", ("bénin", "x")), ("cp932", ("悪性", "良性")), ("utf-8", ("a", "稀"))],
)
def test_excels_encodings(tmp_path, encoding, labels):
    rows = [[f"{n}.png", labels[n % 2]] for n in range(8)]
    path = write_table(fill(tmp_path, [row[0] for row in rows]) / "t.csv", "path,label", rows, encoding=encoding)
    assert read(path).classes == labels


@pytest.mark.parametrize(
    "cell", ["{root}/scans/im{n}", "/kaggle/input/set/train/im{n}.PNG", "D:\\x\\scans\\im{n}", "im{n}"]
)
def test_paths_as_other_programs_wrote_them(tmp_path, cell):
    expected = read(fill(tmp_path, [f"scans/im{n}.png" for n in range(4)]), labelled=False)
    rows = [[cell.format(root=tmp_path, n=n), n % 2] for n in range(4)]
    assert list(read(write_table(tmp_path / "t.csv", "path,label", rows)).digests) == list(expected.digests)


def test_a_list_with_spaces_and_no_header(tmp_path):
    (fill(tmp_path, ["a.png", "b.png"]) / "list.txt").write_text("a.png 0\nb.png 1\n")
    assert read(tmp_path / "list.txt").classes == ("0", "1")


@pytest.mark.parametrize("name", ["scans/Case_{n:04d}/slice.png", "img{n}.png", "{n:03d}_left.png"])
def test_ids_find_their_images_under_other_spellings(tmp_path, name):
    fill(tmp_path, [name.format(n=n) for n in range(1, 9)])
    write_table(tmp_path / "labels.csv", "patient_id,age,label", [[n, 70 - n, n % 2] for n in range(8, 0, -1)])
    assert read(tmp_path).names.tolist() == [name.format(n=n) for n in range(8, 0, -1)]


@pytest.mark.parametrize(
    ("file", "with_root"), [("labels.csv", False), ("clinical.csv", False), ("features.csv", True)]
)
@pytest.mark.parametrize("heading", ["patient_id", "image", "code"])
def test_numbers_are_never_classified_because_images_were_not_found(tmp_path, file, with_root, heading):
    fill(tmp_path, [f"scans/{letter}_scan.png" for letter in "abcdefgh"])
    rows = [[f"{letter}x", *RNG.normal(size=9), n % 2] for n, letter in enumerate("abcdefgh")]
    path = write_table(tmp_path / file, f"{heading},a,b,c,d,e,f,g,h,i,label", rows)
    with pytest.raises(InputError, match=r"ax is missing, and the nearest file is scans/._scan.png"):
        read(path, ReadOptions(image_root=str(tmp_path / "." if with_root else "")))
    assert len(read(path, ReadOptions(path_column="none")).feature_names) == 9


def test_equal_rows_of_features_are_no_copies(tmp_path):
    rows = [[60 + n % 3, n % 12, n % 2] for n in range(48)]
    assert len(set(read(write_table(tmp_path / "t.csv", "age,nodes,label", rows)).units)) == 48


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=6),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.booleans(),
)
def test_numbers_in_any_notation(cents, marks, brackets):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    cells = [f"({cell[1:]})" if brackets and cell.startswith("-") else cell for cell in cells]
    np.testing.assert_allclose(parse_numbers(cells), np.divide(cents, 100))


@pytest.mark.parametrize(("cells", "other"), [(["2,561", "726"], ["0.5", "1"]), (["2.561", "726"], ["0,5", "1"])])
def test_a_tables_other_columns_settle_its_thousands(tmp_path, cells, other):
    path = write_table(tmp_path / "t.csv", "area,ratio,label", zip(cells, other, "ab", strict=True))
    assert read(path).features.tolist() == [[2561, 0.5], [726, 1]]


def test_a_huge_table_meets_the_limit(tmp_path):
    (tmp_path / "t.csv").write_text("path,label\n" + "missing.png,a\n" * 5000)
    with pytest.raises(InputError, match="more than 100 images"):
        read(tmp_path / "t.csv", limit=100)


def test_tables_are_stacked_and_joined(tmp_path):
    fill_many(tmp_path, [f"images/{n}.png" for n in range(12)])
    for split, numbers in (("train", range(8)), ("test", range(8, 12))):
        write_table(
            tmp_path / f"{split}.csv", "path,patient,label", [[f"images/{n}.png", n // 2, n % 2] for n in numbers]
        )
    assert read(tmp_path).splits.tolist() == ["train"] * 8 + ["test"] * 4
    write_table(tmp_path / "more/clinic.csv", "Patient,age", [[f"{n:03d}", 50 + n] for n in reversed(range(6))])
    data = read(",".join(str(tmp_path / name) for name in ("train.csv", "test.csv", "more/clinic.csv")))
    assert data.column("age").tolist() == [str(50 + n // 2) for n in range(12)]


def test_archives_take_flags_volumes_masks_and_findings(tmp_path):
    volumes, masks = RNG.integers(0, 4000, (16, 6, 9, 9), np.uint16), np.zeros((16, 6, 9, 9), np.uint8)
    masks[:, 1:3, 2:5, 3:7] = 1
    np.savez(tmp_path / "a.npz", images=volumes, labels=PRESENT, masks=masks, donor_id=np.arange(16) // 2)
    data = read(tmp_path / "a.npz")
    assert data.stack(0).slices().shape == (2, 3, 4, 1) and len(set(data.units)) == 8
    np.testing.assert_array_equal(data.findings, PRESENT)
    assert read(tmp_path / "a.npz", ReadOptions(region_column="none")).stack(0).count == 6
    for option in ("label_column", "patient_column", "path_column"):
        with pytest.raises(InputError, match="no array typo"):
            read(tmp_path / "a.npz", ReadOptions(**{option: "typo"}))


def test_covariates_keep_the_tables_notation(table):
    data = table("label,volume,ratio", [["a", "2.561", "0,5"], ["b", "726", "1"]] * 8)
    assert parse_numbers(data.column("Volume").tolist())[:2].tolist() == [2561, 726]


@pytest.mark.parametrize("options", [{"layout": "{label}/*"}, {"structure": "GTV"}])
def test_an_option_that_does_not_apply_is_refused(options):
    with pytest.raises(InputError, match="needs a"):
        read("digits:01", ReadOptions(**options))


def test_blank_features_are_missing_and_other_text_is_refused(tmp_path):
    rows = [["", 1.5, "a"], ["NA", 2.5, "b"], [3, 0.5, "a"]]
    features = read(write_table(tmp_path / "t.csv", "psa,size,label", rows)).features
    np.testing.assert_array_equal(features[:, 0], [np.nan, np.nan, 3])
    with pytest.raises(InputError, match="row 5 of size"):
        read(write_table(tmp_path / "t.csv", "psa,size,label", [*rows, [1, "<0.1", "b"]]))
