"""The example notebook runs from its first cell to its last."""

import json
from pathlib import Path

import pytest
from planning import without_tune

from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.wording import estimate_text

NOTEBOOK = Path(__file__).parents[2] / "examples" / "dataframe_to_onnx.ipynb"
CELLS = [cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"]


def test_it_stores_no_output():
    assert CELLS and not any(cell["outputs"] or cell["execution_count"] for cell in CELLS)


@pytest.mark.slow
def test_it_ends_with_a_file_that_answers_as_evaluate_did(local_ray, tmp_path, monkeypatch):
    without_tune(monkeypatch)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for cell in CELLS:
        exec("".join(cell["source"]), names)

    about, answers = names["about"]["files"]["spots.onnx"], names["answers"]
    assert about["model"] == "network"
    scored = names["scores"].set_index(["model", "seed"]).loc[about["model"], about["seed"]]
    assert (answers.answer == answers.diagnosis).mean() == pytest.approx(scored.accuracy)
    assert "- On the other clinic, its balanced accuracy" in names["card"]
    assert "not searched for weak slices" not in names["card"]
    study = studies_of([tmp_path / "spots" / "run"])[0]
    assert f"| {estimate_text(score(study, ('network', study.base)))} |" in names["card"]
    assert [each.name for each in tmp_path.iterdir()] == ["spots"]
