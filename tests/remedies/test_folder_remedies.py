"""Messages about folders that could be read in two ways."""

import shutil
from pathlib import Path

from remedies.harness import Case, following, written
from toy_data import write_table, write_tree


def tree(*patterns):
    def write(user):
        shutil.rmtree("data")
        write_tree("data", *patterns, each=3)

    return [write, "--complications none"]


def table(name, columns, rows=slice(None)):
    def write(user):
        files = sorted(Path("data").glob("*/*.png"))
        cells = [{"filename": file.relative_to("data")} for file in files]
        for number, row in enumerate(cells):
            row.update({column: number // step % 2 for step, column in enumerate(columns, 1)})
        write_table(f"data/{name}", cells[rows])

    return write


CLASSES = tree("{cat,dog}/{a,b}#.png")
DOMAINS = tree("{art,photo}/{cat,dog}/#.png")
SPLIT_LIST = [CLASSES, written("data/splits.yaml", "test:\n- cat/a001.png\n")]
AS_A_TABLE = """$ cd data; rm splits.yaml; echo filename,split > metadata.csv
    for f in */a*; do echo $f,train; done >> metadata.csv
    for f in */b*; do echo $f,test; done >> metadata.csv"""
AS_A_DATASET = """$ cd data/cat; echo filename,label > labels.csv
    for f in *.png; do echo $f,${f%%0*}; done >> labels.csv"""

# fmt: off
CASES = [
    Case("Pass --label folder2 --group folder1, or --label folder1 --group folder2...rename them", DOMAINS,
         "--label folder2 --group folder1", "--label folder1 --group folder2",
         "$ cd data; mv art train; mv photo test"),
    Case("pass --label folder1 --subject folder2...pass --label folder1 alone",
         tree("ill/p{1,2,3}/#.png", "well/p{4,5,6}/#.png"),
         "--label folder1 --subject folder2", "--label folder1"),
    Case("If they are domains of one dataset, pass --label folder2 --group folder1",
         tree("{art,photo}/{train,test}/{cat,dog}/#.png"), "--label folder2 --group folder1"),
    Case("If they are the classes, pass --label folder1", tree("{cat,dog}/{train,test}/#.png"),
         "--label folder1"),
    Case("put it beside...under that name...pass --label folder1", tree("{train,val,new}/{cat,dog}/#.png"),
         "$ mv data/new data/test", "--label folder1"),
    Case("Move it out...side by side...pass --label folder1", tree("{.,new}/{cat,dog}/#.png"),
         "$ mv data/new .", "$ cd data; mkdir train; mv cat dog train; mv new test", "--label folder1"),
    Case("Keep one, and name it test", tree("{train,val,test1,test2}/{cat,dog}/#.png"),
         "$ mv data/test1 data/test"),
    Case("Save it as metadata.csv...pass --label folder1", SPLIT_LIST, AS_A_TABLE, "--label folder1"),
    Case("Pass --label folder1 for the classes...or --label reason",
         [CLASSES, table("to_review.csv", ["reason"], slice(2, 10))], "--label folder1", "--label reason"),
    Case("--label folders takes the folders' classes", [CLASSES, table("metadata.csv", ["room"])],
         "--label folders --group room", "--label room"),
    Case("Or pass --label folder1 to read no table", [CLASSES, table("sizes.csv", ["width", "height"])],
         "--label folder1"),
    Case("Pass it to --data, or pass --label folder1", [CLASSES, AS_A_DATASET],
         "--data data/cat/labels.csv", "--label folder1"),
    Case("Put each image in a folder named for its class", tree("{train,test}/{a,b}#.png"),
         "$ for d in data/*; do mkdir $d/x $d/y; mv $d/a* $d/x; mv $d/b* $d/y; done"),
    Case("Move it into one of those folders",
         [DOMAINS, "$ mv data/art/cat/000.png data/art", "--label folder2"],
         "$ mv data/art/000.png data/art/cat"),
]
# fmt: on

test_the_remedy_works = following(CASES)
