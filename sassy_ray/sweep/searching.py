"""Runs every row's search across the cluster, before the grid's trials.

Draws are Ray tasks and not Tune trials: many take under a second, and tasks keep their workers throughout.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import ray

from sassy_ray.cluster.connection import come_home
from sassy_ray.cluster.nodes import UnfitNode, check_storage
from sassy_ray.cluster.ray_private import workers_environment
from sassy_ray.cluster.resources import Resources
from sassy_ray.cluster.waiting import Watch
from sassy_ray.common.terminal import say, warn
from sassy_ray.config.request import Request
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.results import write_manifest
from sassy_ray.runs.searches import SCORE, Tuning, settings_text
from sassy_ray.runs.storage import Storage
from sassy_ray.study.spaces import applied
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import Trial, folder_name
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.failures import Failure, explain
from sassy_ray.sweep.halving import Search
from sassy_ray.sweep.planning import Plan, workload
from sassy_ray.sweep.trainable import STEP_SECONDS, Assignment
from sassy_ray.sweep.tune_runner import WORKER_LOSSES
from sassy_ray.training.curves import Curves
from sassy_ray.training.device import configure
from sassy_ray.training.draws import read_json, train_draw
from sassy_ray.usercode.late_imports import require_unchanged

ALL_DIVERGED = Failure("every draw that was left diverged.", "")


def _train(
    spec: TrialSpec, folder: Storage, shown: dict[str, Any], asks: Resources, assignment: Assignment
) -> Iterator[Any]:
    """Yields the epochs done now and then, and last any Failure or UnfitNode."""
    come_home()
    _, storage, _, depot, lease_file, every, late, _ = assignment
    try:
        with depot.blaming_this_node():
            check_storage(storage, lease_file)
            depot.fetch(spec.dataset.files(None))
        require_unchanged(late, "the sweep began")
        files = spec.files()
        with depot.blaming_this_node():
            depot.fetch(files)
            device = configure(int(asks.cpus), asks.gpus)
        names = map(folder_name, spec.trial[:2])
        place = "/".join(["(search)", *names, f"draw {shown['draw']}, {spec.training.epochs} epochs"])
        curves = Curves(storage, spec.trial, spec.training, spec.precision, spec.selections[0], place, shown)
        yield 0, None
        said = monotonic()
        for trainer in train_draw(spec, folder, curves, device, every):
            if monotonic() - said > STEP_SECONDS or trainer.finished:
                said = monotonic()
                yield trainer.epochs_done, trainer.history[-1]["val_acc"]
    except UnfitNode as error:
        yield error
    except Exception as error:
        yield explain(error)


class Sent(NamedTuple):
    search: Search
    draw: int
    round: int
    place: Trial  # in the display
    asks: Resources


class Searches:
    def __init__(self, searches: Sequence[Search], assignment: Assignment, plan: Plan) -> None:
        self.assignment, self.shared = assignment, ray.put(assignment._replace(specs={}))
        remote = partial(ray.remote, max_retries=WORKER_LOSSES, runtime_env=workers_environment())
        # Only a process that ends gives its GPU back.
        self.tasks = {on_gpu: remote(max_calls=int(on_gpu))(_train) for on_gpu in (False, True)}
        self.steps = {search: search.steps() for search in searches}
        self.asked: dict[Search, list[tuple[int, int]]] = {}
        self.pending: dict[Any, Sent] = {}
        self.results: dict[Search, Tuning | Failure] = {}
        # The display knows how many draws each round has, before anyone knows which.
        self.places = {
            (search, round_): [
                Trial(
                    search.untuned.trial.model, f"{search.untuned.trial.complication}/round {round_ + 1}", n
                )
                for n in range(1, count + 1)
            ]
            for search in searches
            for round_, (count, _) in enumerate(search.rounds)
        }
        specs = {
            p: search.spec(0, round_) for (search, round_), places in self.places.items() for p in places
        }
        self.display = Display(workload(plan._replace(specs=specs)), "search trials")

    def run(self, watch: Watch) -> dict[Search, Tuning | Failure]:
        with self.display:
            try:
                for search in self.steps:
                    self.advance(search)
                while self.pending:
                    self.hear(
                        watch.until_ready(
                            list(self.pending), self.display.refresh, bool(self.display.running)
                        )
                    )
                    self.display.refresh()
            finally:
                for stream in self.pending:
                    ray.cancel(stream, force=True)
        return self.results

    def advance(self, search: Search) -> None:
        """Go on with a search that has no draw in training, past all that an earlier sweep has scored."""
        while search not in self.results and all(search is not sent.search for sent in self.pending.values()):
            scored = [read_json(search.folder(*each), SCORE) for each in self.asked.get(search, ())]
            if not all(scored):  # Ray can drop what a task says when it is tried again
                return self.end(search, Failure("a draw ended without a score.", ""))
            try:
                self.asked[search] = self.steps[search].send([each["score"] for each in scored] or None)  # type: ignore[arg-type]
            except StopIteration as end:
                return self.end(search, end.value or ALL_DIVERGED)
            for draw, round_ in self.asked[search]:
                places, folder = self.places[search, round_], search.folder(draw, round_)
                place = places.pop(0) if places else Trial("", "", 0)  # a stand-in goes unseen
                if read_json(folder, SCORE):
                    self.display.end(place)
                else:
                    self.send(search, draw, round_, place)

    def send(self, search: Search, draw: int, round_: int, place: Trial) -> None:
        asks, shown = (
            self.assignment.resources[search.untuned.trial.model],
            search.draws[draw] | {"draw": draw},
        )
        task = self.tasks[bool(asks.gpus)].options(**asks.for_task())
        stream = task.remote(search.spec(draw, round_), search.folder(draw, round_), shown, asks, self.shared)
        self.pending[stream] = Sent(search, draw, round_, place, asks)

    def hear(self, stream: Any) -> None:
        search, draw, round_, place, asks = self.pending[stream]
        try:
            news = ray.get(next(stream))
        except StopIteration:
            news = None
        except ray.exceptions.RayError as error:
            news = explain(error)
        if isinstance(news, UnfitNode):
            raise news
        if isinstance(news, Failure) and news.wants_more_than(asks.gpus):
            del self.pending[stream]
            self.display.pause(place)
            if (resources := self.assignment.resources)[model := search.untuned.trial.model] == asks:
                resources[model] = asks.larger(model)
            self.send(search, draw, round_, place)
        elif news is None or isinstance(news, Failure):
            del self.pending[stream]
            self.display.end(place)
            if news and search not in self.results:
                self.end(search, news)
            self.advance(search)
        elif place in self.display.work:
            if place not in self.display.running:
                self.display.start(place)
            self.display.report(place, *news)

    def end(self, search: Search, result: Tuning | Failure) -> None:
        self.results[search], name = result, "/".join(search.untuned.trial[:2])
        for round_ in range(len(search.rounds)):
            for place in self.places[search, round_]:
                self.display.end(place)
        if isinstance(result, Tuning):
            say(f"chosen: {name}: {settings_text(result.settings)}" + " (as untuned)" * (not result.chosen))
            for setting in result.edges:
                warn(
                    f"{name}: the chosen {setting} is at the edge of its range. A better one may lie beyond."
                )


def search(
    request: Request,
    plan: Plan,
    assignment: Assignment,
    specs: dict[Trial, TrialSpec],
    failed: dict[Trial, Failure],
    watch: Watch,
) -> Manifest:
    """Stores the winners in the manifest. Each trial's spec gets its own, or else it joins the `failed`."""
    run, spaces = plan.manifest, request.spaces
    searches = {
        key: Search(specs[key], spaces[key.model], run, request.grid.searcher, assignment.storage)
        for key in dict.fromkeys(one.trial for one in plan.untuned.values())
        if key not in failed
    }
    results = Searches(list(searches.values()), assignment, plan).run(watch)
    ended = [result for each in searches.values() if isinstance(result := results[each], Tuning)]
    write_manifest(assignment.storage, run := replace(run, tunings=[*run.tunings, *ended]))
    for each in (each for each in searches.values() if isinstance(results[each], Tuning)):
        for name in each.storage.files():
            each.storage.delete(name)
    for trial, one in plan.untuned.items():
        if isinstance(result := failed.get(one.trial) or results[searches[one.trial]], Failure):
            failed[trial] = result._replace(cause=f"in its search, {result.cause}")
        else:
            training, method = applied(result.settings, specs[trial].training, specs[trial].method)
            specs[trial] = replace(specs[trial], training=training, method=method)
    return run
