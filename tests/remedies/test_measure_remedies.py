"""Messages about the metric."""

from remedies.harness import Case, following
from remedies.test_run_remedies import finished, then
from remedies.test_table_remedies import old_run

# fmt: off
CASES = [
    Case("Choose one of accuracy, ... or run the sweep again with another --out",
         [old_run, "report run --metric auroc"],
         "--metric f1", [then("sweep --out new"), "report new --metric auroc"]),
    Case("Leave --metric out, or choose another --out. To rank ... pass it to `sassy report`",
         [finished, "plan --metric f1"], "plan", "--out new", "report run --metric f1"),
    Case("ranks no models. The choices are accuracy", "--metric ece", "--metric accuracy"),
]
# fmt: on

test_the_remedy_works = following(CASES, "local_ray")
