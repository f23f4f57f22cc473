"""Messages about the metric."""

from pathlib import Path

import numpy as np
from fake_runs import Images, plan_on, write_answers
from remedies.harness import Case, following
from remedies.test_run_remedies import finished, then
from remedies.test_split_remedies import people
from remedies.test_table_remedies import old_run


def close_race(user):
    """A run on data with no splits of its own, whose test set is too small to tell two models apart."""
    images = Images(np.arange(400) % 2)
    counts = {"train": 8000, "val": 6, "test": 400}
    manifest = plan_on(images, ["a", "b"], data={"source_counts": {"train": 8406}, "counts": counts})
    wrong = {"a": range(60), "b": range(100, 182)}
    write_answers(Path("race"), manifest, images, lambda trial: ~np.isin(np.arange(400), wrong[trial.model]))


# fmt: off
CASES = [
    Case("Choose one of accuracy, ... or run the sweep again with another --out",
         [old_run, "report run --metric auroc"],
         "--metric f1", [then("sweep --out new"), "report new --metric auroc"]),
    Case("Leave --metric out, or choose another --out. To rank ... pass it to `sassy report`",
         [finished, "plan --metric f1"], "plan", "--out new", "report run --metric f1"),
    Case("ranks no models. The choices are accuracy", "--metric ece", "--metric accuracy"),
    Case("sweep again with ... 5 and ... --out", [close_race, "report race"],
         [people(), "--folds 5 --out other"]),
]
# fmt: on

test_the_remedy_works = following(CASES, "local_ray")
