"""Rule files: the words that they may use, and the mistakes that are refused."""

from pathlib import Path

import pytest

from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, ClassRule
from sassy_ray.cli import main

HANS3 = """
[[class]]
objects = ["A big (Grey) cube", "large  cylinder"]
[[class]]
objects = ["small shiny cube", "small sphere (metal)"]
[[class]]
objects = ["large blue ball", "yellow small sphere"]
"""


def classes(*rules):
    return "".join(f"[[class]]\nobjects = {rule.split(', ')}\n" for rule in rules)


@pytest.mark.parametrize("text", [HANS3, "\ufeff" + HANS3.replace("\n", "\r\n")])
def test_words_may_be_typed_freely(tmp_path, text):
    (tmp_path / "rules.toml").write_bytes(text.encode())
    assert load_rules(str(tmp_path / "rules.toml")) == CLEVR_HANS3


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("Three Spheres on the left", "3 spheres on the left"),
        ("two red things behind a cyan (tiny block)", "(small) cyan (cube) in front of 2 red objects"),
        ("1 right ball", "sphere on the right"),
        ("cube (on the left)", "cube (on the left)"),
    ],
)
def test_counts_and_places_are_read_as_people_say_them(said, meant):
    assert ClassRule.parse(said) == ClassRule.parse(meant) and str(ClassRule.parse(said)) == meant


def test_the_example_file_loads():
    rules = load_rules(str(Path(__file__).parents[3] / "examples" / "rules.toml"))
    assert rules.confounder_rate == 0.9
    assert [rule.confounded for rule in rules.classes] == [True, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (classes("red cube", "cube"), "class 0 cannot be drawn: its objects also meet class 1's rule"),
        (classes("large (red) cube", "red cube"), "with their confounder, also meet class 1's rule"),
        (classes("large, small", "red cube, red cube"), "cannot be filled"),
        (
            classes("red cube", "blue cueb"),
            "class 1: in 'blue cueb': unknown word 'cueb'. Did you mean cube?",
        ),
        (classes("red blue cube", "sphere"), "gives the color twice"),
        (classes("(red cube", "sphere"), "do not pair up"),
        (classes("(red cube)", "sphere"), "outside brackets"),
        (classes("11 red cubes", "sphere"), "a count is from 1 to 10"),
        (classes("red 2 cubes", "sphere"), "a count stands first"),
        (classes("cube left of a sphere", "cylinder"), "not relations"),
        (classes("cube behind a sphere behind a cylinder", "red ball"), "more than one"),
        (classes("cube in front of", "sphere"), "outside brackets"),
        (classes("left cube on the right", "sphere"), "gives the side twice"),
        (classes("cube on the left", "cube"), "also meet class 1's rule"),
        (HANS3 + "also_class = 2\nalso_share = 0.1", "another class"),
        (HANS3 + "also_class = 0", "goes with an also_share"),
        (HANS3 + "also_class = '0'", "must be a whole number"),
        (classes("red cube"), "at least two classes"),
        (classes(", ".join(["red cube"] * 11), "sphere"), "has 11 objects"),
        ("confounder_rate = 90\n" + HANS3, "from 0 to 1"),
        ("confounder_rate = nan\n" + HANS3, "from 0 to 1"),
        ("confounder_rate = '90%'\n" + HANS3, "must be a number"),
        ("uniform_extras = 'yes'\n" + HANS3, "must be true or false"),
        ("faint_grain = 1\n" + HANS3, "must be true or false"),
        ("confounder-rate = 0.9\n" + HANS3, "Did you mean confounder_rate?"),
        (HANS3 + "confounder_rate = 0.9", "Move it above"),
        ("max_objects = 11\n" + HANS3, "from 1 to 10"),
        (HANS3 + "[[class]]\nobjects = 'red cube'", "must be a list"),
        ("class:\n  - red cube", "not valid TOML"),
    ],
)
def test_bad_rules_are_refused_before_anything_is_written(tmp_path, capsys, text, cause):
    (tmp_path / "rules.toml").write_text(text)
    assert main(["render", str(tmp_path / "out"), "--rules", str(tmp_path / "rules.toml")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
