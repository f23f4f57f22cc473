"""The estimate of the time left, on a simulated clock."""

import heapq
from itertools import product

import pytest

from sassy_ray.study.trial import Trial
from sassy_ray.sweep import display
from sassy_ray.sweep.workload import Work, workload


def test_one_trial_of_each_model_goes_first_and_then_the_heavy_ones(planned):
    plan = planned(models=["pure_resnet18", "oracle_concept_learner"], complications=["confounder", "small"])
    order = [(trial.model[:4], trial.complication) for trial in workload(plan.manifest, plan.specs)]
    assert order == [("orac", "confounder"), ("pure", "confounder"), ("pure", "small"), ("orac", "small")]


@pytest.mark.parametrize(("gap", "stops_after"), [(0, 10), (3, 10), (0, 4)])
def test_it_is_near_the_truth_after_a_fifth(monkeypatch, gap, stops_after):
    """Two workers. Guessed costs are far off, Tune pauses between trials, and patience may stop them."""
    real, now = {"a": 0.2, "b": 2.0}, 0.0
    monkeypatch.setattr(display.time, "monotonic", lambda: now)
    queue = [Trial(model, "c", seed) for seed, model in product(range(20), real)]
    shown, estimates = display.Display(dict.fromkeys(queue, Work(10, 1.0))), []
    events = [(0.0, queue.pop(0), 0) for _ in range(2)]
    while events:
        now, trial, epoch = heapq.heappop(events)
        if not epoch:
            shown.start(trial)
        shown.report(trial, epoch, min(epoch, 1), None)
        if epoch < stops_after:
            heapq.heappush(events, (now + real[trial.model], trial, epoch + 1))
            estimates.append((now, shown.seconds_left()))
        else:
            shown.end(trial)
            if queue:
                heapq.heappush(events, (now + gap, queue.pop(0), 0))
    judged = [(left, now - then) for then, left in estimates if 0.2 * now < then < 0.7 * now]
    assert judged and all(left == pytest.approx(truth, rel=0.25) for left, truth in judged)


def test_with_patience_it_is_an_upper_bound_until_a_trial_of_the_row_has_stopped(planned, monkeypatch):
    lines = []
    monkeypatch.setattr(display, "say", lines.append)
    monkeypatch.setattr(display, "LOG_EVERY", 0)
    plan = planned(models=["oracle_concept_learner"], complications=["confounder", "small"], patience=1)
    work = workload(plan.manifest, plan.specs)
    first, shown = next(iter(work)), display.Display(work)
    shown.start(first)
    shown.report(first, 1, 1, None)
    shown.refresh()
    shown.end(first)
    shown.refresh()
    assert "up to" in lines[0] and "about" in lines[1]
