"""Messages about the table that --fixes takes."""

from planning import undisturbed
from remedies.harness import Case, following, written

HEADER = "image,label,suggested,decision,complication,fold"
FIRST = "CLEVR_Hans_classid_0_000000.png"
SECOND = "CLEVR_Hans_classid_0_000001.png"


def fixes(*rows, header=HEADER):
    return [written("f.csv", "\n".join([header, *rows])), "--fixes f.csv"]


def begun(user):
    undisturbed(user.grid, preset="smoke", data="data", out="run")


SOUND = fixes(f"{FIRST},0,1,,none")

# fmt: off
CASES = [
    Case("there is no file...Pass a copy", "--fixes gone.csv", SOUND),
    Case("Delete it, and write keep, drop or a class",
         fixes(f"{FIRST},0,,yes", header="image,label,suggested,drop"), fixes(f"{FIRST},0,,drop")),
    Case("Move each decision", fixes(f"{FIRST},0,,,none", f"{FIRST},1,,drop,mislabel"),
         fixes(f"{FIRST},0,,drop,none", f"{FIRST},1,,,mislabel")),
    Case("or delete those rows", fixes(f"{FIRST},0,1", "other.png,0,1"), SOUND),
    Case("write a new label in the column decision", fixes(f"{FIRST},1,"), fixes(f"{FIRST},0,,1")),
    Case("Keep one row for each image, or write a decision", fixes(f"{FIRST},0,1", f"{FIRST},0,2"), SOUND,
         fixes(f"{FIRST},0,1", f"{FIRST},0,2,keep")),
    Case("Write keep as the decision", fixes(f"{FIRST},0,1", f"{SECOND},0,1"),
         fixes(f"{FIRST},0,1", f"{SECOND},0,1,keep")),
    Case("Choose another --out for these fixes, or leave --fixes out", [begun, SOUND], "--out other",
         "plan --seeds 1"),
]
# fmt: on

test_the_remedy_works = following(CASES)
