"""Messages about tables, backbones and groups."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import timm
from PIL import Image
from remedies.harness import IMAGE, Case, call, following, grid, patched, succeeds, variable
from remedies.test_data_remedies import free
from remedies.test_run_remedies import finished, then
from small_study import Colours, colours
from torch import nn
from toy_data import write_dataset, write_table

import sassy_ray
from sassy_ray import Architecture, load_model


def table(change=lambda rows: rows, name="t.csv", **options):
    def write(user):
        if not Path("photos").exists():
            shutil.copytree(user.fixture("photos") / "images", "photos/images")
        change(pd.read_csv(user.fixture("photos") / "labels.csv")).to_csv(
            f"photos/{name}", index=False, **options
        )

    return [write, "--data photos"]


def cell(column, value):
    return table(lambda rows: rows.assign(**{column: rows[column].where(rows.index > 0, value)}))


def renamed(**names):
    return table(lambda rows: rows.rename(columns=names))


def of_splits(*splits, name, without=()):
    return table(lambda rows: rows[rows.split.isin(splits)].drop(columns=["split", *without]), name)


def beside_splits(change):
    splits = table(lambda rows: change(rows[["filename", "split"]]), "splits.csv")
    return [table(lambda rows: rows.drop(columns="split")), splits]


def in_folders(**homes):
    """A table with no split column, whose images lie in a folder for each split."""

    def copy(rows):
        paths = rows.split.replace(homes) + "/" + rows.filename
        for old, new in zip(rows.filename, paths, strict=True):
            Path("photos", new).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path("photos", old), Path("photos", new))
        return rows.assign(filename=paths).drop(columns="split")

    return table(copy)


def table_in_data(user):
    names = [file.relative_to("data") for file in Path("data").rglob("*.png")]
    write_table("data/t.csv", {"filename": names, "label": [name.stem.split("_")[3] for name in names]})


def true_labels(change):
    return [table(lambda rows: rows.assign(clean=change(rows.label))), "--true-label clean"]


def old_run(user):
    """Copy a run from before answers were kept under every rule of selection."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format1/run", "run")


def pooling():
    return nn.AdaptiveAvgPool2d(1)


def online(user):
    hub = "timm.models._builder.load_state_dict_from_hf"
    user.patch.setattr(hub, lambda name, **_: timm.create_model(name.removeprefix("timm/")).state_dict())


def offline(user):
    user.patch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: open("/no/network"))  # noqa: PTH123, SIM115


CLEAN = table()
WITHOUT_FIRST = table(lambda rows: rows[1:])
SWAPPED = sassy_ray.Complication("swapped", lambda train, share, rng: train.relabel(train.rows == 0, 1))
FROZEN = [grid(Architecture("pool", perception=pooling, frozen=True, image_size=8)), "sweep"]

# fmt: off
CASES = [
    Case("Save it again as CSV UTF-8", table(lambda t: t.assign(note="é"), encoding="cp1252"),
         table(lambda t: t.assign(note="é"), encoding="utf-8-sig")),
    Case("pass --finding", cell("label", "cat|dog"), "--finding cat", "--cells text"),
    Case("--cells numbers if they are the same", table(lambda t: t.assign(label=["1", "1.0", "2", "2"] * 8)),
         "--cells numbers", "--cells text"),
    Case("--split-column fold --split-values 2=test other=train",
         table(lambda t: t.drop(columns="split").assign(fold=[0, 0, 1, 2] * 8)),
         "--split-column fold --split-values 2=test other=train", "--split-column none"),
    Case("Add a first row such as", table(header=False), CLEAN),
    Case("Choose with --split-column", table(lambda t: t.rename(columns={"split": "set"}).assign(subset=1)),
         "--split-column set"),
    Case("Choose with", renamed(label="kind", place="where"), "--label kind"),
    Case("Choose with", table(lambda t: t.assign(group=1)), "--group place", "--group none"),
    Case("Choose with", table(lambda t: t.assign(file=t.filename[::-1].tolist())), "--image-column file"),
    Case("Leave it out", [CLEAN, "--group label place"], "--group place"),
    Case("two columns named...Rename one", renamed(place="Label"), CLEAN),
    Case("Add one, or name it with --label", table(lambda t: t[["filename"]].assign(name=t.label)), CLEAN,
         "--label name"),
    Case("Fill them in, or leave them out", cell("label", ""), CLEAN, "--skip-incomplete"),
    Case("Fill them in, or pass --group", cell("place", ""), CLEAN, "--group none"),
    Case("Correct them, or say where the images are", cell("filename", "x.png"), CLEAN),
    Case("Give their folders too", [cell("filename", "000"), "$ cp -r photos/images photos/more"], CLEAN),
    Case("Keep one row for each image", cell("filename", "images/001.png"), WITHOUT_FIRST),
    Case("--split-values x=train", cell("split", "x"), "--split-values x=train", "--split-column none"),
    Case("Add some, or pass --split-column none", table(lambda t: t.assign(split="val")), CLEAN,
         "--split-column none"),
    Case("Name those to read with --table, or a column", [CLEAN,
         table(lambda t: t.assign(b=t.label), "u.csv")],
         "--table u.csv", "--label b"),
    Case("Add one named train, or pass this table itself", of_splits("val", "test", name="test.csv"),
         of_splits("train", name="train.csv"), "--data photos/test.csv"),
    Case("Add a row for each image", table(lambda t: t[:0]), CLEAN),
    Case("Add it to every table",
         [of_splits("train", name="train.csv", without=["place"]), of_splits("test", name="test.csv")],
         of_splits("train", name="train.csv")),
    Case("Keep one split for each", beside_splits(lambda t: pd.concat([t, t[:1].assign(split="val")])),
         beside_splits(lambda t: t)),
    Case("Add them there, under the same names", beside_splits(lambda t: t[1:]), beside_splits(lambda t: t)),
    Case("Move them into one, or say what their folder is", in_folders(val="extra"),
         "--split-values extra=train"),
    Case("Use the labels' own spelling, or leave them empty", true_labels(lambda c: c.replace("cat", "Cat")),
         true_labels(lambda c: c), true_labels(lambda c: c.replace("cat", ""))),
    Case("Pass --label if a table of images", table_in_data, "--label label"),
    Case("Choose another column", [patched("data.tables.listing.MAX_GROUP_VALUES", 2), CLEAN,
         "--group filename"], "--group place"),
    Case("Pass --cells loose if they are the same", cell("label", "Cat"), "--cells loose", "--cells text"),
    Case("Give it one named filename, or name another with --image-column",
         [table(lambda t: t.drop(columns="filename")), "--label label"], CLEAN),
    Case("split. Add more", table(lambda t: t.drop(columns="split")[::12][:2]),
         table(lambda t: t.drop(columns="split"))),
    Case("Add training images of that class, or correct its name",
         table(lambda t: t.assign(label=t.label.where(t.index < 31, "dgo"))), CLEAN),
    Case("Mend or remove it", "$ ln -s gone data/val/images/fox", "$ rm data/val/images/fox",
         "$ mkdir data/val/images/gone"),
    Case("Scale such images to the full range", lambda _: Image.new("I;16", (9, 9), 99).save(IMAGE),
         lambda _: Image.new("I;16", (9, 9), 30_000).save(IMAGE)),
    Case("pass --image-size", [variable("SASSY_CACHE_DIR", "cache"), "--image-size 999", free(10**6)],
         lambda user: user.do("--image-size " + user.said.split("--image-size ")[1].split(",")[0])),
    Case("your own images. Give their path with --data",
         call(lambda: sassy_ray.run(sassy_ray.Grid([colours]), preset="own")), [CLEAN[0],
         "plan --preset own --data photos"]),
    Case("columns of a table. Give its path with --data",
         call(lambda: sassy_ray.run(sassy_ray.Grid([colours]), preset="smoke", label="label")),
         [CLEAN[0], "plan --label label --data photos"]),
    Case("Pass --preset own for photographs", ["$ rm data/*/*.json", "--preset paper"], "--preset own"),

    Case("give it a reasoner, and leave out frozen", call(lambda: Architecture("a", frozen=True)),
         call(lambda: Architecture("a", reasoner=Colours))),
    Case("Run the command again with a connection",
         [variable("SASSY_CACHE_DIR", "cache"), offline, "--models timm/test_vit"], online),
    Case("Delete it, and run the sweep's command again",
         [FROZEN, succeeds, variable("SASSY_CACHE_DIR", "cache"), "$ truncate -s 9 run/backbones/*",
          f"predict run --model pool --trust-code {IMAGE}"], ["$ rm run/backbones/*", then("sweep")]),
    Case("Sweep with --select", [old_run, "report run --select best-val-worst-group"],
         [then("sweep --select best-val-worst-group --out new"), "report new --select best-val-worst-group"]),
    Case("Pass image files, or folders", [finished, "predict run --model colours none.png"],
         "predict run --model colours data/val"),
    Case("Pass one of those", [finished, call(lambda: load_model("run", "colours").predict([3]))],
         call(lambda: load_model("run", "colours").predict([Image.open(IMAGE)]))),

    Case("Leave one of the two out", "--methods erm group_dro --complications confounder shortcut@0.5",
         "--methods erm", [lambda _: write_dataset("wide"), "--complications shortcut@0.5 --data wide"]),
    Case("Rename a model or a method", [grid(colours, replace(colours, name="colours+gce")),
         "--methods erm gce"],
         grid(colours, replace(colours, name="other"))),
    Case("Run the sweep's command again to prepare them",
         [finished, variable("SASSY_CACHE_DIR", "cache"), "explain run --model colours --trust-code",
          "$ rm run/insights.parquet"], then("sweep")),
    Case("Leave out --model, --seed and --fold",
         [grid(colours, complications=[SWAPPED]), "sweep --seeds 0 1", succeeds, "audit run --seed 1"],
         "audit run"),
]
# fmt: on

test_the_remedy_works = following(CASES, "local_ray")
