"""`insights.parquet`: audits and explanations of a few trials, so that a report needs no model or data."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import safetensors

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.runs.health import require_weights
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.parquet import write_parquet
from sassy_ray.runs.results import INSIGHTS, read_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import RULE_LEARNER
from sassy_ray.study.methods import PLAIN
from sassy_ray.study.trial import Trial

AUDIT, RELIANCE, MISTAKES, RULES = "audit", "reliance", "mistakes", "rules"
RULES_TENSOR = "reasoner._extra_state"  # JSON


class Insight(NamedTuple):
    trial: Trial
    kind: str
    content: Any  # that JSON can hold
    pictures: list[bytes]  # PNG


def read_insights(storage: Storage) -> list[Insight]:
    return [
        Insight(Trial(*map(row.get, Trial._fields)), row["kind"], json.loads(row["content"]), row["pictures"])
        for row in read_table(storage, "insights").to_pylist()
    ]


def write_insights(storage: Storage, insights: Iterable[Insight]) -> None:
    rows = [
        each.trial._asdict() | each._asdict() | {"content": json.dumps(each.content)} for each in insights
    ]
    write_parquet(storage, "insights.parquet", pa.Table.from_pylist(rows, INSIGHTS))


def learns_rules(run: Manifest, row: str) -> bool:
    return row == RULE_LEARNER.name and not run.models[row].code


def learned_rules(storage: Storage, run: Manifest, trial: Trial) -> Insight:
    if not learns_rules(run, trial.model):
        raise InputError(f"{trial.model} learns no rules: only the built-in {RULE_LEARNER.name} does.")
    tensors = dict(safetensors.deserialize(require_weights(storage, run, trial)))
    return Insight(trial, RULES, json.loads(tensors[RULES_TENSOR]["data"]), [])


def usual_complication(run: Manifest, trials: Iterable[Trial]) -> str:
    """The data as it is, if these trials have that."""
    names = [trial.complication for trial in trials]
    return run.base if run.base in names or not names else names[0]


def auditors(storage: Storage, run: Manifest) -> list[Trial]:
    """Finished trials, the best view of the images first: frozen features, and then by validation."""
    rows, scores = read_table(storage, "results").to_pylist(), defaultdict(list)
    for row in rows:
        scores[run.models[row["model"]].architecture or row["model"]].append(
            row["val_acc"] * (row["method"] in (None, PLAIN))
        )
    done = {Trial(*map(row.get, Trial._fields)) for row in rows}

    def merit(trial: Trial) -> tuple:
        info = run.models[trial.model]
        is_frozen = bool(info.backbone and info.trainable_parameters < info.parameters)
        return not is_frozen, not info.trainable_parameters, -max(scores[info.architecture or trial.model])

    return sorted(filter(done.__contains__, run.trials), key=merit)


def matching(
    run: Manifest,
    trials: Sequence[Trial],
    model: str | None,
    complication: str | None,
    seed: int | None,
    usual: Sequence[Trial] = (),
) -> Trial:
    """The first that fits what was said. If no complication was, that is the usual one among the `usual`."""
    if model is not None and model not in run.models:
        raise unknown("model", model, run.models)
    trials = [trial for trial in trials if model in (None, trial.model) and seed in (None, trial.seed)]
    name = run.complication(complication) if complication else usual_complication(run, usual or trials)
    for trial in trials:
        if trial.complication == name:
            return trial
    raise InputError("the run has no such finished trial. `sassy status` lists those that it has.")


def audit_sentence(content: dict[str, Any]) -> str:
    total, said = len(content["images"]), ""
    if found := content.get("checked"):
        said = (
            f" By the true labels, {found['wrong']:,} of {found['known']:,} are. "
            f"Of the {found['top']:,} most suspect, "
            f"{found['precision']:.0%} are wrong, and the area under the ROC curve is {found['auc']:.3f}."
        )
    if (wrong := content["estimate"]) is None:
        return f"The model is too weak to say how many of {total:,} training labels are wrong.{said}"
    bound = " A model that trained on them has learned some, so there may be more." * content.get(
        "has_seen", False
    )
    return f"Roughly {wrong:,} of {total:,} training labels ({wrong / total:.0%}) seem wrong.{bound}{said}"


def suggestion(row: dict[str, Any]) -> str:
    return "may be right" if row["suggested"] == row["label"] else f"looks like {row['suggested']}"


NO_WORD = "no one word; it may be the class that the model falls back on"


def reliance_words(found: dict[str, Any]) -> list[tuple[str, float, bool]]:
    """What one class relies on, the fall in its probability without that, and whether its rule lacks it."""
    return [
        (f"{d['word']} {d['of'] or ''}".strip(), d["fall"], d["in_rule"] is False) for d in found["details"]
    ]
