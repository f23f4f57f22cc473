"""Well-known datasets that come with tables or lists, as their authors ship them, with stand-in images."""

import pandas as pd
import pytest
from listed import Listed, expected, write_files, write_lines
from toy_data import write_table

from sassy_ray import InputError

SPLITS = ["train"] * 6 + ["val"] * 2 + ["test"] * 4


def images(folder, form, classes, splits=SPLITS):
    """Write 12 images, whose paths may hold their {label}, {split} and number {n}. Return their rows."""
    rows = pd.DataFrame({"n": range(1, 13), "label": list(classes) * (12 // len(classes)), "split": splits})
    rows["filename"] = [form.format(**row) for row in rows.to_dict("records")]
    rows["stem"] = rows.filename.str.extract(r"([^/]*)\.\w+$")[0]
    write_files(folder, rows.filename)
    return rows


def lines(form, rows):
    return [form.format(**row) for row in rows.to_dict("records")]


def without_val(splits=SPLITS):
    return [split.replace("val", "train") for split in splits]


@pytest.mark.parametrize(("anno", "partition", "home"), [("", "", ""), ("Anno/", "Eval/", "Img/")])
def test_celeba(tmp_path, anno, partition, home):
    rows = images(tmp_path, home + "img_align_celeba/{n:06}.jpg", ["-1", "1"])
    rows = rows.assign(male=[1, 1, -1] * 4, number=[0] * 6 + [1] * 2 + [2] * 4)
    attributes = [
        "12",
        "5_o_Clock_Shadow Blond_Hair Male ",
        *lines("{n:06}.jpg -1 {label:>2} {male:>2}", rows),
    ]
    table = write_lines(tmp_path / f"{anno}list_attr_celeba.txt", attributes, "\r\n")
    boxes = ["12", "image_id x_1 y_1", *lines("{n:06}.jpg    95  {n}", rows)]
    write_lines(tmp_path / f"{anno}list_bbox_celeba.txt", boxes)
    write_lines(tmp_path / f"{anno}identity_CelebA.txt", lines("{n:06}.jpg 28{n}", rows))
    write_lines(tmp_path / f"{partition}list_eval_partition.txt", lines("{n:06}.jpg {number}", rows))
    write_lines(tmp_path / "README.txt", ["Faces, with attributes"])
    with pytest.raises(InputError, match="--label"):
        Listed(tmp_path)
    for source in tmp_path, table:
        listed = Listed(source, label="Blond_Hair", group="Male")
        assert listed.rows == expected(rows) and listed.listing.group_values == ["male -1", "male 1"]
        assert list(listed.listing.columns.subject) == ["person_id"]


def test_cub_200_2011(tmp_path):
    home = tmp_path / "CUB_200_2011"
    rows = images(home, "images/{label}/Bird_{n:04}.jpg", ["001.Albatross", "002.Auklet"], without_val())
    rows = rows.assign(is_train=rows.split.eq("train").astype(int), number=[1, 2] * 6)
    write_lines(home / "images.txt", lines("{n} {label}/Bird_{n:04}.jpg", rows))
    write_lines(home / "image_class_labels.txt", lines("{n} {number}", rows))
    write_lines(home / "train_test_split.txt", lines("{n} {is_train}", rows))
    write_lines(home / "bounding_boxes.txt", lines("{n} 60.0 27.0 325.0 304.0", rows))
    write_lines(home / "classes.txt", lines("{number} {label}", rows[:2]))
    write_lines(tmp_path / "attributes.txt", ["1 has_bill_shape::dagger"])
    assert Listed(home).rows == Listed(tmp_path).rows == expected(rows)


def test_nih_chest_x_ray_14(tmp_path):
    findings = ["Cardiomegaly|Effusion", "No Finding", "Effusion", "Hernia"]
    rows = images(tmp_path, "images/{n:08}_000.png", findings, without_val())
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,OriginalImage[Width,Height],"
    table = write_lines(
        tmp_path / "Data_Entry_2017.csv", [header, *lines("{stem}.png,{label},0,{n},058Y,2682,27{n}", rows)]
    )
    write_lines(
        tmp_path / "BBox_List_2017.csv",
        ["Image Index,Finding Label,Bbox [x,y,w,h],,,", "00000001_000.png,Mass,1,2,3,4"],
    )
    write_lines(tmp_path / "train_val_list.txt", rows.stem[:8] + ".png")
    write_lines(tmp_path / "test_list.txt", rows.stem[8:] + ".png")
    with pytest.raises(InputError, match="several tables of images"):
        Listed(tmp_path)
    with pytest.raises(InputError, match="pass --finding"):
        Listed(tmp_path, label="Finding Labels")
    for source in tmp_path, table:
        listed = Listed(source, label="Finding Labels", finding="effusion")
        assert listed.rows == expected(rows.assign(label=["Effusion", "no Effusion"] * 6))
        assert listed.columns.subject == ["patient_id"]


def test_isic_2019(tmp_path):
    rows = images(tmp_path, "ISIC_2019_Training_Input/ISIC_{n:07}.jpg", ["MEL", "NV", "BCC"], "train")
    truth = pd.get_dummies(rows.label).astype(float).assign(UNK=0.0)
    table = write_table(tmp_path / "ISIC_2019_Training_GroundTruth.csv", truth.assign(image=rows.stem))
    lesions = ["", "", "", *(f"HAM_{number % 3}" for number in range(9))]
    about = {"image": rows.stem, "age_approx": 55, "lesion_id": lesions, "sex": ["male", "female"] * 6}
    write_table(tmp_path / "ISIC_2019_Training_Metadata.csv", about)
    write_files(tmp_path, ["ISIC_2019_Test_Input/ISIC_0034321.jpg"])
    write_table(tmp_path / "ISIC_2019_Test_Metadata.csv", {"image": ["ISIC_0034321"], "sex": ["male"]})
    for source in tmp_path, table:
        listed = Listed(source, group="sex" if source == table else [])
        assert listed.rows == expected(rows)
        assert [image.subject for image in listed.listing] == lesions
    assert listed.listing.group_values == ["sex female", "sex male"]


def test_aptos_2019(tmp_path):
    rows = images(tmp_path, "{split}_images/0c{n:x}e9.png", ["0", "2", "4"], without_val())
    write_table(tmp_path / "train.csv", {"id_code": rows.stem[:8], "diagnosis": rows.label[:8]})
    write_table(tmp_path / "test.csv", {"id_code": rows.stem[8:]})
    write_table(tmp_path / "sample_submission.csv", {"id_code": rows.stem[8:], "diagnosis": 0})
    listed = Listed(tmp_path)
    assert listed.rows == expected(rows[:8]) and "test.csv" in listed.account


def test_food_101(tmp_path):
    rows = images(tmp_path, "images/{label}/10{n}.jpg", ["apple_pie", "waffles"], without_val())
    for split, some in rows.groupby("split"):
        write_lines(tmp_path / f"meta/{split}.txt", lines("{label}/{stem}", some))
        write_lines(tmp_path / f"meta/{split}.json", ["{}"])
    write_lines(tmp_path / "meta/classes.txt", ["apple_pie", "waffles"])
    write_lines(tmp_path / "meta/labels.txt", ["Apple pie", "Waffles"])
    write_lines(tmp_path / "license_agreement.txt", ["For research, only"])
    assert Listed(tmp_path).rows == expected(rows)


def test_oxford_pets(tmp_path):
    rows = images(tmp_path, "images/Breed_{label}_{n}.jpg", ["1", "2", "3"], without_val())
    rows["line"] = lines("{stem} {label} {species} 1", rows.assign(species=[1, 1, 2] * 4))
    write_files(tmp_path, "annotations/trimaps/" + rows.stem + ".png")
    write_lines(tmp_path / "annotations/list.txt", ["#Image CLASS-ID SPECIES BREED ID", *rows.line])
    write_lines(tmp_path / "annotations/trainval.txt", rows.line[:8])
    write_lines(tmp_path / "annotations/test.txt", rows.line[8:])
    with pytest.raises(InputError, match=r"any of column2, column3, column4. Choose with --label"):
        Listed(tmp_path)
    assert Listed(tmp_path, label="column2").rows == expected(rows)


def test_fairface(tmp_path):
    splits = ["train"] * 8 + ["val"] * 4
    rows = images(tmp_path, "{split}/{n}.jpg", ["Male", "Female"], splits)
    for split, some in rows.groupby("split"):
        cells = {"file": some.filename, "age": "3-9", "gender": some.label, "race": "Indian"}
        write_table(tmp_path / f"fairface_label_{split}.csv", cells | {"service_test": some.n > 6})
    with pytest.raises(InputError, match="Choose with --label"):
        Listed(tmp_path)
    assert Listed(tmp_path, label="gender", group="race").rows == expected(rows)


def test_chexpert(tmp_path):
    home = tmp_path / "CheXpert-v1.0-small"
    rows = images(
        home, "{split}/patient{n:05}/study1/view1_frontal.jpg", ["1", "no 1"], ["train"] * 8 + ["valid"] * 4
    )
    for split, some in rows.groupby("split"):
        edema = some.label.map({"1": "1.0", "no 1": ""})
        write_table(
            home / f"{split}.csv", {"Path": f"{home.name}/" + some.filename, "Edema": edema, "Age": 60}
        )
    for source in home, tmp_path:
        assert Listed(source, label="Edema", finding="1").rows == expected(rows.replace("valid", "val"))


def test_domainnet(tmp_path):
    rows = images(tmp_path, "clipart/{label}/clipart_{n}.jpg", ["ant", "train"], without_val())
    for split, some in rows.assign(number=[0, 1] * 6).groupby("split"):
        write_lines(tmp_path / f"clipart_{split}.txt", lines("{filename} {number}", some))
    assert Listed(tmp_path).rows == expected(rows)
