"""Messages about subjects, leaks, folds and files of splits."""

from pathlib import Path

import pandas as pd
from remedies.harness import Case, following, succeeds
from toy_data import write_people, write_table

SPLITS = ["train"] * 24 + ["val"] * 6 + ["test"] * 6


def people(change=lambda rows: rows, name="t.csv"):
    """A table of three images for each of 12 patients."""

    def write(user):
        if not Path("people").exists():
            write_table("people.csv", write_people("people"))
        write_table(f"people/{name}", change(pd.read_csv("people.csv")))

    return [write, "plan --preset own --data people"]


def splits(change=lambda rows: rows):
    """A file of splits for those images."""

    def write(user):
        names = [f"images/{number:03}.png" for number in range(36)]
        write_table("s.csv", change(pd.DataFrame({"image": names, "split": SPLITS})))

    return [people(), write, "--splits s.csv"]


def folds(*numbers, split="test"):
    return splits(lambda rows: rows.assign(split=split, fold=[numbers[row // 3 % 3] for row in range(36)]))


def repeated_names(**columns):
    """A file of splits for the toy dataset, whose splits have images of the same names."""

    def write(user):
        files = sorted(Path("data").glob("*/images/*"))
        rows = pd.DataFrame(
            {"image": [file.name for file in files], "split": [file.parts[1] for file in files]}
        )
        write_table("s.csv", rows.assign(**columns))

    return [write, "--splits s.csv"]


def twin(user):
    Path("people/images/001.png").write_bytes(Path("people/images/000.png").read_bytes())


def in_class_folders(strays):
    """A table of patients alone, whose images lie in class folders, but for the first few."""

    def move(rows):
        names = rows.label.where(rows.index >= strays, ".") + "/" + rows.filename.str[7:]
        for old, new in zip(rows.filename, names, strict=True):
            Path("people", new).parent.mkdir(exist_ok=True)
            Path("people", old).rename(Path("people", new))
        return rows.drop(columns="label").assign(filename=names)

    return people(move)


CLEAN = people()
TWO_PATIENTS = people(lambda t: t.assign(patient_id=t.label, visit=t.patient_id))
LEAKING = people(lambda t: t.assign(split=SPLITS, patient_id=t.patient_id.where(t.index > 0, "P11")))

# fmt: off
CASES = [
    Case("Add subjects, name another column with --subject, or pass --subject none", TWO_PATIENTS, CLEAN,
         "--subject visit", "--subject none"),
    Case("Or pass fewer --folds", [CLEAN, "--folds 20"], "--folds 3"),
    Case("so each class would lie in one split. Name another column", [CLEAN, "--subject label"],
         "--subject patient_id"),
    Case("must stay in one split, pass --subject case",
         people(lambda t: t.assign(case=["abcdefghijkl"[row // 3] for row in t.index], patient_id="")),
         "--subject case"),
    Case("To keep each in one, pass --subject visit patient_id",
         [people(lambda t: t.assign(visit=t.index)), "--subject visit"], "--subject visit patient_id"),
    Case("Move them into one, or leave them out", in_class_folders(strays=1), "--skip-incomplete"),
    Case("Add that column to it",
         [people(lambda t: t[:30], "train.csv"),
          people(lambda t: t[30:].drop(columns="patient_id"), "test.csv")],
         people(lambda t: t[30:], "test.csv")),
    Case("Test is unchanged...Pass --keep-leaks", LEAKING, "--keep-leaks"),
    Case("Pass --folds 5 to split all the images anew, or --keep-leaks",
         people(lambda t: t.assign(split=["train", "val", "test"] * 12)), "--folds 5", "--keep-leaks"),
    Case("Correct the labels that are wrong", [people(lambda t: t.assign(label=["ill", "well"] * 18)), twin],
         CLEAN),

    Case("there is no file...Pass an earlier run's", [CLEAN, "--splits gone.csv"],
         ["sweep --preset own --data people --out first", succeeds, CLEAN,
          "--splits first/tables/splits.csv"]),
    Case("has no rows of image and split", [CLEAN, "--splits people/t.csv"], splits()),
    Case("Use train, val, test or dropped", splits(lambda t: t.replace("val", "held")), splits()),
    Case("Add some, or give each image a fold", splits(lambda t: t.assign(split="test")), splits(),
         folds(1, 2, 3)),
    Case("a fold from 1, or delete the column fold", folds(1, 2, 3, split=SPLITS), folds(1, 2, 3), splits()),
    Case("Number them from 1 without gaps", folds(1, 2, 4), folds(1, 2, 3)),
    Case("twice. Keep one row for each image", splits(lambda t: pd.concat([t, t[:1]])), splits()),
    Case("Add a row for each, with the split dropped", splits(lambda t: t[1:]),
         splits(lambda t: t.assign(split=["dropped", *SPLITS[1:]]))),
    Case("Pass the data that the file was made from, or delete those rows",
         [splits(), people(lambda t: t[1:])[0]], CLEAN[0], splits(lambda t: t[1:])[1]),
    Case("Give it a column source_split", repeated_names(), repeated_names(source_split=lambda t: t.split)),
    Case("Leave out --folds, or --splits", [splits(), "--folds 3"], splits(), [CLEAN, "--folds 3"]),
    Case("Leave out --splits, or choose another --out",
         [CLEAN, "sweep --preset own --data people", succeeds, splits()], CLEAN, "--out other"),
]
# fmt: on

test_the_remedy_works = following(CASES, "local_ray")
