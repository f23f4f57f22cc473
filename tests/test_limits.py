"""Input past a limit is refused at once, and users' text stays text."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import tracemalloc
import unicodedata
from dataclasses import replace
from itertools import product

import pytest
from fake_runs import plan, write_run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sassy_ray
from sassy_ray import Grid, InputError
from sassy_ray.analysis import canvas
from sassy_ray.clevr.scenes import dataset, scene
from sassy_ray.clevr.scenes.rules import KINDS, ClassRule, Rules
from sassy_ray.cli import main as sassy
from sassy_ray.common.terminal import shell_word, visible
from sassy_ray.data.reader import read_split

TWO = '[[class]]\nobjects = ["red cube"]\n[[class]]\nobjects = ["blue cube"]\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO * 5001, "10,002 classes, and the limit is 10,000"),
        ("#" * 4_000_001, "limit of 4,000,000 characters"),
        ("a = " + "[" * 2000 + "]" * 2000, "nested too deeply"),
        ("a = " + "{b = " * 2000, "nested too deeply"),
        ("a" + ".a" * 40_000 + " = 1", "nested too deeply"),
        ("max_objects = " + "9" * 5000 + "\n" + TWO, "number far too long"),
        ("max_objects = 0x" + "f" * 5000 + "\n" + TWO, "number far too long"),
        *((TWO.replace("red", f"{a}red{b}"), "round brackets") for a, b in ("[]", "{}", "<>")),
    ],
    ids=lambda value: value[:20],
)
def test_a_rule_file_is_refused_by_name(tmp_path, capsys, text, message):
    (file := tmp_path / "rules.toml").write_text(text)
    assert sassy(["render", str(tmp_path / "out"), "--rules", str(file)]) == 2
    assert re.match(f"error: {file}.*{message}", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("render out --train 900000000", "limit is 2,000,000"),
        ("render out --threads 99999999", "at most 1,024"),
        ("perceive data --draws 99999999", "limit is 1,000"),
        (f"pretrain data --slot-steps {10**400}", "at most 10^15"),
        ("sweep --complications noise@1e999999999", "must be a number"),
        (f"sweep --complications noise@{10**400}/3", "must be a number"),
        ("sweep --complications " + "+".join(["noise"] * 3000), "twice"),
        (f"sweep --batch-size {10**30}", "at most 10^15"),
        (f"sweep --patience {10**30}", "--patience must be"),
        (f"sweep --cpus-per-trial {10**400}", "--cpus-per-trial must be"),
    ],
    ids=lambda value: value[:30],
)
def test_a_command_past_a_limit(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    assert sassy(command.split()) == 2 and message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": [1e-3, 1e-4]}, "--lr must be a positive number"),
        ({"epochs": "three"}, "--epochs must be a whole number"),
        ({"checkpoint_seconds": -1}, "--checkpoint-seconds must be 0 or more"),
        ({"out": 3}, "--out must be one path"),
        ({"preset": ["smoke"]}, "--preset must be a preset's name"),
        ({"repair": "perhaps"}, "--repair cannot be 'perhaps'"),
        ({"epoch": 3}, "unknown option 'epoch'. Did you mean epochs"),
        ({"seeds": range(10**30)}, "more seeds than the limit"),
        ({"seeds": 3}, "seeds must be a list"),
    ],
)
def test_a_wrong_keyword_is_named(options, message):
    with pytest.raises(InputError, match=message):
        sassy_ray.run(Grid(), **options)


words = st.lists(st.sampled_from(["large", "red", "cube", "metal"]), min_size=1, unique=True).map(" ".join)


@given(
    st.lists(st.lists(words, max_size=3), min_size=1, max_size=8),
    st.lists(st.sampled_from(KINDS), max_size=10),
)
def test_the_index_of_rules_finds_what_trying_each_would(classes, things):
    rules = Rules(tuple(ClassRule.parse(*objects) for objects in classes))
    for label in range(len(classes)):
        met = (k for k, rule in enumerate(rules.classes) if k != label and rule.met_by(things))
        assert rules.rival(things, label) == next(met, None)


def test_rendering_a_million_scenes_starts_in_the_memory_of_a_few(tmp_path, monkeypatch):
    made = []

    def make_scene(*_):
        if len(made) > 50:
            raise KeyboardInterrupt
        made.append(1)
        return Image.new("RGB", (1, 1)), {}

    monkeypatch.setattr(scene, "make_scene", make_scene)
    tracemalloc.start()
    with pytest.raises(KeyboardInterrupt):
        dataset.render_dataset(tmp_path / "out", 1_000_000, 0, 0)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 3e6


@pytest.mark.parametrize("listed", ["{}/001.png", "001.png"])
def test_matching_scenes_to_images_of_one_name_takes_linear_work(tmp_path, monkeypatch, listed):
    steps, connect = [], sqlite3.connect

    def counting(name):
        (database := connect(name)).set_progress_handler(lambda: steps.append(1), 100)
        return database

    monkeypatch.setattr(sqlite3, "connect", counting)
    work = []
    for classes in (50, 400):
        for label in range(classes):
            (folder := tmp_path / str(classes) / "train" / str(label)).mkdir(parents=True)
            (folder / "001.png").touch()
        scenes = [{"image_filename": listed.format(label), "class_id": label} for label in range(classes)]
        (folder.parent / "scenes.json").write_text(json.dumps(scenes))
        steps.clear()
        assert [entry.label for entry in read_split(tmp_path / str(classes), "train")] == list(range(classes))
        work.append(len(steps))
    assert work[1] < 10 * work[0]


@given(
    st.text(st.characters(codec=None, exclude_categories=["Cs"], exclude_characters="\0") | st.just("\udce9"))
)
def test_any_text_is_one_visible_line_and_survives_a_shell(text):
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, visible(text)))
    assert visible(visible(text)) == visible(text) and visible(word := shell_word(text)) == word
    assert subprocess.check_output(["bash", "-c", f"printf %s {word}"]) == os.fsencode(text)


def test_control_characters_are_shown_in_every_output(tmp_path, capsys):
    odd, manifest = "a\x1b[2J\x07\x9b\u202eb\n\nc\udce9", plan(["own", "other"], ["noise", "noise@0.5"], [0])
    models = {name: replace(info, title=odd + name, reasoner=odd) for name, info in manifest.models.items()}
    conditions = {
        name: replace(info, title=odd + name, parts=[replace(part, meaning=odd) for part in info.parts])
        for name, info in manifest.complications.items()
    }
    manifest = replace(
        manifest, models=models, complications=conditions, data=replace(manifest.data, name=odd)
    )
    run = write_run(tmp_path / "run\x1b[2J", manifest)
    for command, place in product(["report", "status"], [run, f"{run}\x07"]):
        assert sassy([command, str(place)]) == (0 if place == run else 2)
    files = [*run.glob("tables/*"), run / "report.html"]
    for text in (*capsys.readouterr(), *(file.read_text() for file in files)):
        assert not re.search("[\x1b\x07\x9b\u202e]", text) and "x1b" in text
    assert "\n\n" not in (run / "tables/table3.tex").read_text()
    if shutil.which("pdflatex"):
        page = r"\documentclass{article}\usepackage{booktabs,graphicx}"
        page += r"\begin{document}\input{table3}\end{document}"
        subprocess.run(
            ["pdflatex", "-halt-on-error", page], cwd=run / "tables", check=True, capture_output=True
        )


def test_a_character_that_no_font_has_gets_a_warning_until_one_is_installed(tmp_path, monkeypatch, capsys):
    fonts, rare = canvas.font_manager, "\U0001d49c"  # a script A, which DejaVu Sans lacks
    stix = [font for font in fonts.fontManager.ttflist if font.name == "STIXGeneral"]
    dejavu = [font for font in fonts.fontManager.ttflist if font.name == "DejaVu Sans"]
    for installed in [], [font.fname for font in stix]:
        canvas._fonts.cache_clear()
        monkeypatch.setattr(fonts.fontManager, "ttflist", list(dejavu))
        monkeypatch.setattr(fonts, "findSystemFonts", installed.copy)
        assert ("STIXGeneral" in canvas._fonts(rare)) == bool(installed)
        assert (f"no installed font has {rare}" in capsys.readouterr().err) != bool(installed)
