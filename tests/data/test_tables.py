"""Label tables and tables of features."""

import openpyxl
import pytest
from data_support import essence, fill

from ortho_jax import InputError
from ortho_jax.data import ReadOptions, read

TABLE_VARIANTS = {
    "semicolons and a BOM": lambda text: "\ufeff" + text.replace(",", ";"),
    "tabs and CRLF": lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
    "backslashes": lambda text: text.replace("/", "\\"),
    "stray spaces": lambda text: text.replace(",", " , "),
    "upper case": str.upper,
    "one label in capitals": lambda text: text.replace(",benign,", ",Benign ,", 3),
    "title and empty rows": lambda text: "Labels\nexported, 2020\n\n" + text.replace("\n", "\n,,\n"),
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "other names": lambda text: text.replace("path,label,patient", "File Name,Diagnosis,Patient ID"),
    "no extensions": lambda text: text.replace(".png", ""),
    "bare names": lambda text: text.replace("benign/", "").replace("malignant/", ""),
    "another machine's folders": lambda text: text.replace("\nbenign/", "\nC:\\Data\\benign\\"),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_messy_tables_read_as_clean_ones(scans, variant):
    clean = read(scans)
    (scans / "labels.csv").write_text(TABLE_VARIANTS[variant]((scans / "labels.csv").read_text()), newline="")
    messy = read(scans)
    assert essence(messy) == essence(clean) and list(messy.names) == list(clean.names)
    assert messy.patients[14] == "007" and messy.patients_known


def test_excel_and_named_columns(scans):
    clean, book = read(scans), openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    for row in [["My study"], [], ["Bild", "Befund", "Nummer"]]:
        sheet.append(row)
    for row in zip(clean.names.tolist(), clean.labels.tolist(), clean.units.tolist(), strict=True):
        sheet.append(row)
    book.save(scans / "study.xlsx")
    data = read(scans / "study.xlsx", ReadOptions(path_column="bild", label_column="Befund", patient_column="Nummer"))
    assert essence(data) == (*essence(clean)[:3], ["0", "1"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("label", "class").replace("patient", "diagnosis"), "label could be any of"),
        (lambda text: text.replace(",benign,000", ",,000", 1), "1 images have no label: benign/img0.png"),
        (lambda text: text.replace(",003", ","), "2 images have no patient"),
        (lambda text: text.replace(",benign,", ",benign, mostly,", 1), "rows 2 have more cells"),
        (lambda text: text.splitlines()[0], "no rows"),
        (lambda text: "", "empty"),
    ],
)
def test_ambiguous_tables_name_the_cause(scans, change, message):
    (scans / "labels.csv").write_text(change((scans / "labels.csv").read_text()))
    with pytest.raises(InputError, match=message):
        read(scans)


@pytest.mark.parametrize(
    "table",
    [
        "patient_id\n1\n2\n",
        "name,label\na,0\nb,1\n",
        "dose\n120 \xb5g\n",
        "",
    ],
)
def test_other_tables_leave_class_folders_alone(tmp_path, table):
    clean = read(fill(tmp_path, [f"{'ab'[n % 2]}/{n % 6}/{n}.png" for n in range(12)]))
    (tmp_path / "other.csv").write_text(table, encoding="latin-1")
    openpyxl.Workbook().save(tmp_path / "Book1.xlsx")
    assert essence(read(tmp_path)) == essence(clean)


def test_numbered_patients_are_not_confused_with_numbered_series_or_files(tmp_path):
    fill(tmp_path, [f"{patient}/{series}/{patient + series}.png" for patient in range(1, 5) for series in (1, 2)])
    (tmp_path / "labels.csv").write_text("patient,label\n1,a\n2,b\n3,a\n4,b")
    data = read(tmp_path)
    assert data.patients.tolist() == [name[0] for name in data.names] == list("11223344")
    (tmp_path / "features.csv").write_text("patient,label,volume\n1,a,0.5\n2,b,0.1")
    assert read(tmp_path / "features.csv").feature_names == ("volume",)


@pytest.mark.parametrize("header", ["patient_id,diagnosis,age", "ID,label,age", "record,label,age"])
def test_a_table_with_a_row_per_patient_labels_their_folders(tmp_path, header):
    fill(tmp_path, [f"P{patient}/{n}.png" for patient in range(4) for n in range(2)])
    (tmp_path / "clinic.csv").write_text("\n".join([header, *(f"p{i},{'ab'[i % 2]},{60 - i}" for i in range(4))]))
    for data in (read(tmp_path), read(tmp_path / "clinic.csv", ReadOptions(image_root=str(tmp_path)))):
        assert data.labels.tolist() == [0, 0, 1, 1] * 2 and len(set(data.units)) == 4 and not data.feature_names


def test_a_table_about_images_is_never_taken_for_features(scans, tmp_path):
    rows = [f"img{index},{index // 12},{40 + index % 7}" for index in range(24)]
    (scans / "labels.csv").write_text("\n".join(["isic_id,target,age", *rows]))
    assert read(scans).images.shape == (24, 10, 12, 1)
    (tmp_path / "apart").mkdir()
    (tmp_path / "apart" / "t.csv").write_text("\n".join(["image_id,dx,age", *rows]))
    with pytest.raises(InputError, match="img0 is missing"):
        read(tmp_path / "apart" / "t.csv")


@pytest.mark.parametrize(
    ("column", "cell", "count"), [("exam", "{}", 6), ("patient", "", 6), ("case", "{}", 6), ("patient", "{}", 12)]
)
def test_patient_folders_count_unless_the_table_names_patients(tmp_path, column, cell, count):
    names = [f"{'ab'[patient % 2]}/P{patient}/{n}.png" for patient in range(6) for n in range(2)]
    rows = [f"{name},{name[0]},{cell.format(index)}" for index, name in enumerate(names)]
    (fill(tmp_path, names) / "labels.csv").write_text("\n".join([f"path,label,{column}", *rows]))
    assert len(set(read(tmp_path).units)) == count


def test_a_label_table_in_the_folder_is_never_passed_over(scans):
    clean, table = read(scans), (scans / "labels.csv").rename(scans / "meta.csv")
    (scans / "costs.csv").write_text("item,price\nslides,1,50\n")
    (scans / "README.txt").write_text("See img0.png, for example, or\nimg1.png, img2.png, img3.png, img4.png.")
    table.write_text(table.read_text().replace("path,label,patient", "Bild,Befund,Nr"))
    assert essence(read(scans, ReadOptions("Bild", "Befund", "Nr"))) == essence(clean)
    table.write_text(table.read_text().replace("benign,", "bénin,"), encoding="cp1252")
    assert read(scans, ReadOptions("Bild", "Befund", "Nr")).classes == ("bénin", "malignant")
    table.write_text(table.read_text("cp1252") + "a,b,c,d\n")
    with pytest.raises(InputError, match="more cells than the header"):
        read(scans)


def test_merged_patient_cells(scans):
    clean, book = read(scans), openpyxl.Workbook()
    for line in (scans / "labels.csv").read_text().splitlines():
        book.active.append(line.split(","))
    for row in range(2, 26, 2):
        book.active.merge_cells(f"C{row}:C{row + 1}")
    book.save(scans / "study.xlsx")
    assert essence(read(scans / "study.xlsx")) == essence(clean)


def test_ids_and_coded_labels_are_no_features(tmp_path):
    rows = [f"{i * 7 % 12},{500 + 3 * i},{i // 6},{i % 5},{i % 4 / 9},{'ab'[i // 6]}" for i in range(12)]
    (tmp_path / "f.csv").write_text("\n".join(["noduleID,serial,label_code,count,glcm_Id,label", *rows]))
    assert read(tmp_path / "f.csv").feature_names == ("count", "glcm_Id")


def test_feature_tables_leave_out_row_numbers(tmp_path):
    (tmp_path / "f.csv").write_text(";index;area;ratio;site;label;patient\n0;1;1,5;2;x;a;1\n1;2;3;-4e2;y;b;2\n")
    data = read(tmp_path / "f.csv")
    assert data.feature_names == ("area", "ratio") and data.features.tolist() == [[1.5, 2], [3, -400]]
