"""With no row named, validation alone chooses the trial to export."""

from dataclasses import replace

import pytest
from fake_runs import plan, write_run

from sassy_ray.analysis.pooling import studies_of
from sassy_ray.exporting.choice import choose
from sassy_ray.study.trial import Trial

ON_TEST = {"a": 0.9, "b": 0.6}
ON_VAL = {"a": 0.7, "b": 0.8}


@pytest.mark.parametrize(
    ("complications", "expected"), [(["noise", "confounder"], "confounder"), (["noise"], "noise")]
)
def test_it_takes_validations_row_though_test_prefers_another(tmp_path, complications, expected):
    manifest = plan(["a", "b"], complications, seeds=[5, 2], counts=(60, 30, 30))
    (study,) = studies_of([write_run(tmp_path, manifest, lambda trial: ON_TEST[trial.model])])
    results = {
        trial: replace(result, val_scores={"val_acc": ON_VAL[trial.model]})
        for trial, result in study.results.items()
    }
    choice = choose(replace(study, results=results), None, None, None, None)
    assert choice.trial == Trial("b", expected, 5)
    assert choice.reason == "Of 2 models, it has the highest mean accuracy on validation."
