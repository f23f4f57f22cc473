"""Render, perceive and pretrain, and a grid's definition."""

import copy
import re
from pathlib import Path

from filelock import FileLock
from remedies.harness import Case, call, following, grid, patched, release, succeeds, written
from safetensors.torch import save_file
from small_study import Colours, colours

from sassy_ray import Architecture, Grid, main
from sassy_ray.clevr.pretraining import run as pretraining
from sassy_ray.clevr.pretraining.stage import Stage

RENDER = "render out --train 1 --val 0 --test 0"
RENDERED = [RENDER, succeeds]
PERCEIVE = "perceive data --draws 1 --limit 1"
PAPER = "pretrain data --out pre --device cpu --recipe paper --epochs 1 --batch-size 1"
MASKS = "pretrain out --out pre --device cpu --encoder-steps 1 --slot-steps 1"
SHARED = Colours(3)


def rules(first='"large cube"', second='"red sphere"', top="", last="", encoding="utf-8"):
    text = f"{top}\n[[class]]\nobjects = [{first}]\n[[class]]\nobjects = [{second}]\n{last}\n"
    return [written("rules.toml", text, encoding), f"{RENDER} --rules rules.toml"]


def own(reasoner, name="own"):
    return grid(Architecture(name, reasoner=reasoner))


def locked(user):
    (folder := Path("pre", pretraining.MARKER)).mkdir(parents=True)
    user.held.enter_context(FileLock(folder / "lock"))


def checkpoint(header):
    return ["$ mkdir -p pre/.pretraining", lambda _: save_file({}, "pre/paper.checkpoint", {"sassy": header})]


def diverging(at):
    """Until the command changes. Every step is saved, as if each took long."""

    def arrange(user):
        def take_step(self, step, rng):
            return {"loss": float("nan") if step == at and user.command == first else 1.0}

        first = user.command
        user.patch.setattr(Stage, "take_step", take_step)
        user.patch.setattr(pretraining, "SAVE_EVERY", -1)

    return arrange


# Real steps are tested in tests/clevr/pretraining, and would take most of the time here.
QUICK = [
    patched("clevr.pretraining.stage.Stage.take_step", lambda *_: {"loss": 1.0}),
    patched("clevr.pretraining.run.VALIDATION_IMAGES", 1),
]
DELETE = "$ rm pre/*.checkpoint"
LARGE = '"large sphere", "large cylinder"'
SMALL_GRID = patched("config.grid.MOST_TRIALS", 2)

# fmt: off
CASES = [
    Case("not an empty folder. Name a new one, or remove it first", ["$ mkdir out; touch out/a", RENDER],
         RENDER.replace("out", "new"), "$ rm -r out"),
    Case("Ask for fewer", [RENDER, "--train 3000000"], "--train 1"),
    Case("Give a file,", [RENDER, "--rules absent"], rules(), "--rules clevr-hans3", "--rules none"),
    Case("Save it again with that encoding", rules(encoding="utf-16"), rules()),
    Case("characters. Shorten it", rules(top="#" * 4_000_000), rules()),
    Case("Move it above the first [[class]]", rules(last="max_objects = 4"), rules(top="max_objects = 4")),
    Case("Describe one object a string", rules('"cube cylinder"'), rules('"red cube", "red cylinder"')),
    Case("Remove some",
         [patched("clevr.scenes.rules.MAX_CLASSES", 2), rules(last='[[class]]\nobjects = ["cube"]')],
         rules()),
    Case("give a share from 0 to 1", rules(top="confounder_rate = 90"), rules(top="confounder_rate = 0.9")),
    Case("Make the two differ", rules('"red sphere"'), rules('"blue sphere"')),
    Case("Make the rules narrower, or lower max_objects",
         [patched("clevr.scenes.sampler.KIND_TRIES", 20), rules('"large thing"', '"small thing"')],
         rules('"large cube"', '"small cube"'),
         rules('"large thing"', '"small thing"', "min_objects = 1\nmax_objects = 1")),
    Case("Lower max_objects, or allow more small objects",
         [patched("clevr.scenes.sampler.CHECK_TRIES", 20), rules('"small thing"', LARGE)],
         rules('"small thing"', LARGE, "max_objects = 3"), rules('"small sphere"', LARGE)),
    Case("always hidden. Lower max_objects",
         [patched("clevr.scenes.scene.TRIES", 10), patched("clevr.scenes.scene.MIN_PIXELS", 400),
          rules(top="min_objects = 10")],
         rules(top="min_objects = 1\nmax_objects = 1")),

    Case("exists. Name a new file, or remove it first",
         [patched("clevr.pretraining.drawing.draw", lambda *given: given[-1].touch()), "$ touch a.png",
          PERCEIVE, "--draw a.png"], "--draw b.png", "$ rm a.png"),
    Case("Use a split that has them, or make one with `sassy render`", ["$ rm data/test/*.json", PERCEIVE],
         "--split val", [RENDER, "--train 0 --test 1", succeeds, PERCEIVE.replace("data", "out")]),
    Case("Use --recipe paper, or scenes from", [QUICK, "pretrain data --out pre --device cpu"],
         "--recipe paper --epochs 1", [RENDERED, MASKS]),
    Case("Pass --device cpu",
         [QUICK, lambda user: user.patch.setattr("torch.cuda.is_available", bool), PAPER, "--device cuda"],
         "--device cpu"),
    Case("pre-training folder. Name a new one", [QUICK, PAPER, "--out data"], "--out new"),
    Case("Wait for it, or name another", [QUICK, locked, PAPER], release, "--out new"),
    Case("another recipe. Use another --out", [QUICK, RENDERED, PAPER, succeeds, MASKS], "--out new"),
    Case("Use another --out, or delete the .checkpoint files", [QUICK, PAPER, succeeds, "--seed 1"],
         "--out new", DELETE),
    Case("Use another --out, or delete the .checkpoint files", [QUICK, PAPER, checkpoint('{"format": 0}')],
         DELETE),
    Case("Use another --out, or delete the .checkpoint files", [QUICK, PAPER, checkpoint("damaged")], DELETE),
    Case("Use another --out, or delete the .checkpoint files", [QUICK, RENDERED, MASKS, succeeds, "--seed 1"],
         DELETE),
    Case("with another --seed or, for --recipe paper, a lower --lr", [PAPER, diverging(1)],
         "--lr 1e-5 --out new", "--seed 1 --out new"),

    Case("pass --preset paper", call(lambda: main(Grid(), ["--dry-run"])),
         call(lambda: main(Grid(), ["--dry-run", "--preset", "paper"]))),
    Case("Did you mean", "--models colour",
         lambda user: user.do("--models " + re.search(r"mean (\w+)", user.said)[1])),
    Case("has more...Split it up", [SMALL_GRID, "--seeds 0 1 2"], ["--seeds 0 1", succeeds, "--seeds 2"]),
    Case("and the limit is...Split it up", [SMALL_GRID, "--seeds 0 1 --complications noise mislabel"],
         ["--seeds 0", succeeds, "--seeds 1"]),
    Case("Name only one of them", "--complications noise+mislabel mislabel+noise",
         "--complications mislabel+noise"),
    Case("built-in ones. Rename one", grid(colours, Architecture("Colours", reasoner=Colours)),
         grid(colours, Architecture("tints", reasoner=Colours))),
    Case("folder name. Shorten it", call(lambda: Architecture("a" * 300, reasoner=Colours)),
         [own(Colours, "a" * 30), "plan"]),
    Case("so pass the class...or a function that builds one",
         call(lambda: Architecture("own", reasoner=SHARED)),
         [own(Colours), "plan"], [own(lambda classes: Colours(classes)), "plan"]),
    Case("Build every module inside the function, or `copy.deepcopy` it", own(lambda classes: SHARED),
         own(lambda classes: Colours(classes)), own(lambda classes: copy.deepcopy(SHARED))),
]
# fmt: on

test_the_remedy_works = following(CASES)
