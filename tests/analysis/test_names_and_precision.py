"""Rows have short names that stay apart, and a figure has one precision."""

import re
from dataclasses import replace

import numpy as np
import pytest
from fake_runs import Images, plan, plan_on, write_answers
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray.analysis import captions, groups, tables
from sassy_ray.analysis.findings import findings
from sassy_ray.analysis.names import short_names
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.side_by_side import side_by_side
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.summary import summary
from sassy_ray.analysis.wording import in_words, share_text
from sassy_ray.study.architectures import built_in

SMALL = "frozen:timm/vit_small_patch14_dinov2.lvd142m"
BASE = "frozen:timm/vit_base_patch14_dinov2.lvd142m"
RESNET = "timm/resnet18.tv_in1k"
METHODS = {"reweight": "reweighting", "gce": "GCE", "gce@q=0.5": "GCE (q=0.5)"}
INFO = plan(["a"]).models["a"]


def rows_of(names):
    """Describe rows as a sweep records them."""
    rows = {}
    for name in names:
        model, _, method = name.partition("+")
        info = (
            replace(INFO, title=built_in(model).title, code=None)
            if built_in(model)
            else replace(INFO, title=model)
        )
        if method:
            info = replace(info, title=f"{info.title} + {METHODS[method]}", architecture=model, method=method)
        rows[name] = info
    return rows


def study_of(names):
    return Study([], replace(plan(names), models=rows_of(names)), "last", {})


@pytest.mark.parametrize(
    "expected",
    [
        {
            SMALL: "DINOv2",
            f"{SMALL}+reweight": "DINOv2, reweighted",
            f"{RESNET}+gce@q=0.5": "ResNet18 + GCE (q=0.5)",
        },
        {SMALL: "DINOv2 small", f"{BASE}+gce": "DINOv2 base + GCE"},
        {RESNET: "ResNet18 fine-tuned", f"frozen:{RESNET}": "ResNet18 frozen"},
        {RESNET: "ResNet18 tv_in1k", "timm/resnet18.a1_in1k": "ResNet18 a1_in1k"},
        {
            "timm/vit_base_patch16_224": "ViT base",
            "timm/convnext_tiny": "ConvNeXt tiny",
            "timm/vitamin_s": "vitamin_s",
        },
        {SMALL: f"DINOv2 [{SMALL}]", "DINOv2": "DINOv2 [DINOv2]"},
        {"concept_learner": "Concept Learner"},
    ],
)
def test_names_are_as_short_as_keeps_them_apart(expected):
    assert short_names(rows_of(expected)) == expected


WORDS = st.lists(
    st.sampled_from(["vit", "dinov2", "resnet18", "small", "patch14", "224", "frozen"]),
    min_size=1,
    max_size=3,
)
NAMES = st.tuples(
    st.sampled_from(["timm/", "frozen:timm/", ""]),
    WORDS.map("_".join),
    st.sampled_from(["", ".a", ".small"]),
    st.sampled_from(["", *(f"+{method}" for method in METHODS)]),
).map("".join)


@given(st.lists(NAMES, unique=True, max_size=8))
def test_no_two_rows_share_a_short_name(names):
    assert len(set(short_names(rows_of(names)).values())) == len(names)


def test_full_names_are_in_captions_and_records_and_studies_side_by_side_stay_apart():
    study = study_of([SMALL, f"{SMALL}+reweight"])
    assert captions.provenance(study).count(f"DINOv2 is {SMALL}.") == 1
    assert [record["model"] for record in tables.table3(study).records[:2]] == [SMALL, f"{SMALL}+reweight"]
    table = side_by_side({"A": study_of([SMALL]), "B": study_of([BASE])})
    assert [row[1].text for row in table.rows[:2]] == ["DINOv2 small", "DINOv2 base"]
    assert in_words(list(study.models.values())) == "DINOv2; and DINOv2, reweighted"


@pytest.mark.parametrize(("images", "wrong", "expected"), [(300, 61, "0.80"), (6000, 61, "0.990")])
def test_a_score_reads_the_same_everywhere_and_is_unrounded_in_csv(tmp_path, images, wrong, expected):
    test_set = Images(np.arange(images) % 2)
    run = write_answers(
        tmp_path, plan_on(test_set, ["a"]), test_set, lambda trial: np.arange(images) >= wrong
    )
    (study,) = studies_of([run])
    with_intervals = [str(summary(study)[0]), str(findings(study)[0])]
    without = []
    for build in (tables.table3, tables.ranking, tables.all_metrics, groups.worst_group):
        table = build(study)
        texts = with_intervals if build in (tables.table3, tables.ranking) else without
        texts.append(" ".join(entry.text for entry in table.rows[0]))
    for text in (*with_intervals, *without):
        assert expected in re.findall(r"\d\.\d+", text)
    assert len({re.search(r"[\d.]+ to [\d.]+\d", text)[0] for text in with_intervals}) == 1
    assert tables.ranking(study).records[0]["score"] == pytest.approx(1 - wrong / images, abs=1e-12)


@given(st.integers(1, 1000))
def test_a_share_in_words_is_near_and_is_never_none_or_all_by_rounding(thousandths):
    text = share_text(thousandths / 1000)
    assert (text == "all") == (thousandths == 1000)
    if said := re.fullmatch(r"(\d+) in (\d+)", text):
        part, whole = map(int, said.groups())
        assert (part < whole) and (part > 0) and abs(part / whole - thousandths / 1000) < 1 / whole
