"""Public datasets that come as folders, laid out as they are shipped, with stand-in pictures."""

import re

import pytest
from toy_data import write_table, write_tree, write_zip

from sassy_ray import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.preparation import identify, prepare


def assert_read(dataset, classes, left_out=(), **counts):
    assert dataset.class_names == classes.split(",") and dataset.source_counts == counts
    for name in left_out:
        assert re.search(f"Left out .*{re.escape(name)}", "\n".join(dataset.account))


def refused(folder, message):
    with pytest.raises(InputError, match=message):
        identify(folder)


def test_chest_xray(tmp_path):
    splits = "{train,val,test}/{NORMAL,PNEUMONIA}/#.jpeg"
    write_tree(tmp_path, f"chest_xray/{{,chest_xray/,__MACOSX/chest_xray/}}{splits}", each=2)
    assert_read(identify(tmp_path), "NORMAL,PNEUMONIA", ["chest_xray/chest_xray/"], train=4, val=4, test=4)


def test_intel_scenes(tmp_path):
    labelled = [f"seg_{split}/seg_{split}/{{forest,sea}}/#.jpg" for split in ("train", "test")]
    write_tree(tmp_path, *labelled, "seg_pred/seg_pred/#.jpg")
    assert_read(identify(tmp_path), "forest,sea", ["seg_pred/"], train=8, test=8)


def test_eurosat(tmp_path):
    write_tree(tmp_path, *(f"2750/{name}/{name}_#.jpg" for name in ("Forest", "River")))
    assert_read(identify(tmp_path), "Forest,River", train=8)


def test_caltech_101(tmp_path):
    images = "caltech-101/101_ObjectCategories/{BACKGROUND_Google,Faces,ant}/image_#.jpg"
    others = "caltech-101/{Annotations/ant/annotation_#.mat,show_annotation.m}"
    dataset = identify(write_tree(tmp_path, images, others))
    assert_read(dataset, "BACKGROUND_Google,Faces,ant", ["Annotations/", "show_annotation.m"], train=12)


def test_busi(tmp_path):
    files = [f"{name}/{name} ({{1,2,3}}){{,_mask}}.png" for name in ("benign", "normal")]
    write_tree(tmp_path / "Dataset_BUSI_with_GT", *files, "benign/benign (1)_mask_1.png")
    assert_read(identify(tmp_path), "benign,normal", ["_mask_1.png"], train=6)


def test_covid_radiography(tmp_path):
    write_tree(tmp_path, "{COVID,Normal}/{images,masks}/{1,2,3}.png", "README.md.txt")
    assert_read(identify(tmp_path), "COVID,Normal", ["COVID/masks/", "Normal/masks/"], train=6)


def test_breakhis(tmp_path):
    slides = ["benign/SOB/{adenosis/SOB_B_A_14-2254,fibroadenoma/SOB_B_F_14-913}{1,2}"]
    slides += ["malignant/SOB/{ductal_carcinoma/SOB_M_DC_14-252,lobular_carcinoma/SOB_M_LC_14-122}{3,4}"]
    top = tmp_path / "BreaKHis_v1/histology_slides/breast"
    write_tree(top, *(f"{slide}/{{40X,100X}}/#.png" for slide in slides), "README.txt", each=1)
    refused(tmp_path, "pass --label folder1 --subject folder3")
    dataset = identify(tmp_path, Columns(label="folder1", subject=["folder3"]))
    assert_read(dataset, "benign,malignant", ["README.txt"], train=16)
    assert dataset.subject_count == 8


def test_plant_village(tmp_path):
    leaves = "raw/{color,grayscale,segmented}/{Apple___healthy,Apple___Apple_scab}/#.JPG"
    write_tree(tmp_path, leaves, "data_distribution_for_SVM/{train,test}/{0,1}/#.JPG", each=3)
    refused(tmp_path, "raw has folders of images")
    refused(tmp_path / "raw", r"could be folder1 \(color, grayscale, segmented\) or folder2 \(Apple")
    assert_read(identify(tmp_path / "raw/color"), "Apple___Apple_scab,Apple___healthy", train=6)


def test_mvtec_ad(tmp_path):
    parts = "{train/good/#,test/good/#,test/crack/#,ground_truth/crack/#_mask}.png"
    write_tree(tmp_path, f"{{bottle,tile}}/{parts}", "license.txt", each=3)
    refused(tmp_path, "holds several datasets")
    refused(tmp_path / "tile", "has a class folder crack, and train has none")
    assert_read(identify(tmp_path / "tile/test"), "crack,good", train=6)


def test_imagenette(tmp_path):
    top = write_tree(tmp_path / "imagenette2", "{train,val}/{n01440764,n02102040}/#.JPEG")
    rows = []
    for number, file in enumerate(sorted(top.glob("*/*/*"))):
        labels = {
            "noisy_labels_0": file.parent.name,
            "noisy_labels_50": ("n01440764", "n02102040")[number % 2],
        }
        rows.append({"path": file.relative_to(top), **labels, "is_valid": "val" in file.parts[-3]})
    write_table(top / "noisy_imagenette.csv", rows)
    refused(tmp_path, "noisy_labels_0, noisy_labels_50.*--label folder1")
    for label in ("folder1", "noisy_labels_50"):
        assert_read(identify(tmp_path, Columns(label=label)), "n01440764,n02102040", train=8, val=8)


def test_tiny_imagenet(tmp_path):
    top = tmp_path / "tiny-imagenet-200"
    write_tree(
        top, "train/{n01,n02}/{images/#.JPEG,boxes.txt}", "{val,test}/images/#.JPEG", "{wnids,words}.txt"
    )
    (top / "wnids.txt").write_text("n01\nn02\n")
    (top / "words.txt").write_text("n01\tgoldfish, Carassius auratus\nn02\tbullfrog\n")
    names = sorted(file.name for file in top.glob("val/images/*"))
    lines = [f"{name}\tn0{number % 2 + 1}\t0\t32\t44\t62\n" for number, name in enumerate(names)]
    (top / "val/val_annotations.txt").write_text("".join(lines))
    dataset = prepare(tmp_path, [])
    assert_read(dataset, "n01,n02", ["test/"], train=8, val=4)
    assert_read(identify(write_zip(top)), "n01,n02", ["boxes.txt"], train=8, val=4)
    test = dataset.split("test")
    assert test.labels.tolist() == [names.index(name) % 2 for name in test.names]
    assert identify(top, dataset.columns).digest == dataset.digest
    assert_read(identify(top, Columns(label="folder1")), "n01,n02", ["val/", "test/"], train=8)
