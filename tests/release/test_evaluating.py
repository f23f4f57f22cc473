"""Runs that earlier releases stored can be tested elsewhere."""

import pandas as pd
import pytest
from clinics import scored

from sassy_ray import InputError
from sassy_ray.analysis.pooling import studies_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("empty_cache")]


@pytest.mark.parametrize("name", ["format1", "own_code", "search", "own_method", "rules"])
def test_without_its_images_it_refuses_until_told_to_go_on(copy_of, name):
    stored = copy_of(name)
    stored.needs_its_python()
    before = stored.contents()
    with pytest.raises(InputError, match="pass --unchecked"):
        scored(stored.folder, stored.data)
    scores, _ = scored(stored.folder, stored.data, unchecked=True)
    (study,) = studies_of([stored.folder])
    assert len(scores) == len(study.results) == len(study.outside_sets[0].results)
    assert "images are gone" in study.outside_sets[0].evaluation.warnings[0]
    assert before.items() < stored.contents().items()


@pytest.mark.parametrize("name", ["format1", "own_code", "rules"])
def test_given_its_data_again_that_data_gives_its_own_scores(copy_of, name):
    stored = copy_of(name)
    stored.needs_its_python()
    scores, _ = scored(stored.folder, stored.data, run_data=stored.data)
    assert scores.accuracy.tolist() == pd.read_parquet(stored.original / "results.parquet").test_acc.tolist()
    assert scores.left_out.min() > 0
