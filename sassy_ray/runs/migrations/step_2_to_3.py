"""From format 2 to format 3, which spells out the manifest, and adds probabilities, subjects and folds.

Three parts of this step need what only a sweep has, and so have files of their own: the splits are in
`old_data.py`, the fingerprints in `old_fingerprints.py`, and unfinished searches in `old_searches.py`.
"""

import re

import pyarrow as pa

from sassy_ray.runs.migrations.step import Json, Step, parse_padded_json, with_null_column

# Format 2 left out these fields of a model's hyperparameters, where they had these values.
TRAINING_DEFAULTS = {"patience": None, "optimizer": "adam", "weight_decay": 0.0, "augment": "none"}
WEIGHTS_OPTIONS = ("slot_weights", "imagenet_weights")
FITTERS = {"rule_learner": "rule_search", "logic_reasoner": "given_rules"}  # by built-in model
MADE_BOTH_SPLITS = "The data has no val or test split"  # opens a note
EVERY_ROW_IS_TOLD = "val's groups, to pick the epoch"  # which format 2 recorded of `jtt` alone

# The presets' grids, which format 2 did not store.
PAPER_MODELS = ["pure_resnet18", "perceptual_resnet18", "reasoning_resnet18", "concept_learner"]
PAPER_COMPLICATIONS = ["confounder", "noise", "skew", "small", "mislabel"]
OWN_MODELS = ["frozen:timm/resnet18.tv_in1k", "frozen:timm/vit_small_patch14_dinov2.lvd142m"]
OWN_COMPLICATIONS = ["none", "symmetric", "long_tail", "small"]

HANS3_RULES = [
    {"objects": ["large (gray) cube", "large cylinder"]},
    {"objects": ["small metal cube", "small (metal) sphere"]},
    {"objects": ["large blue sphere", "small yellow sphere"]},
]


class Format2To3(Step):
    """Regroups the manifest, and writes into it all that format 2 left to the release that read it."""

    def parse_manifest(self, content: bytes) -> Json:
        return parse_padded_json(content)

    def manifest(self, run: Json) -> Json:
        run["settings"] = {
            "precision": run.pop("precision"),
            "select": run.pop("selection", "best-val-loss"),
            "search": run.pop("search", 0) or None,
            "search_each": run.pop("search_each", False),
            "folds": None,
            "keep_leaks": True,
        }
        run["trials"] = [[*trial, None] for trial in run["trials"]]
        # Groups of any size picked epochs, and the rule of selection judged searches.
        run["judging"] = {"metric": "", "reason": "", "smallest_group": 1, "metric_judges_searches": False}
        run["selections"] = _kept_selections(run)
        run["default_models"], run["default_complications"] = _presets_grid(run)
        weights = {option: run.pop(option) for option in WEIGHTS_OPTIONS}
        run["weights"] = {option: stored for option, stored in weights.items() if stored}
        run["training"] = {kind: TRAINING_DEFAULTS | training for kind, training in run["training"].items()}
        run["searches"] = [_search(tuning) for tuning in run.pop("tunings", [])]

        _upgrade_data(run["data"], run.get("launches", []))
        run["recipe"] = _recipe(run["data"])
        for name, model in run["models"].items():
            _upgrade_model(name, model)
        for complication in run["complications"].values():
            for part in complication["parts"]:
                part["code"] = newest_fingerprint(part.get("code"))
                part["algorithm_version"] = 1
        return run

    def table(self, name: str, rows: pa.Table, run: Json) -> pa.Table:
        if name == "predictions":
            rows = with_null_column(rows, "probabilities", pa.list_(pa.float32()))
            rows = with_null_column(rows, "subject", pa.dictionary(pa.int32(), pa.string()))
        is_record = "model" not in rows.column_names
        return rows if is_record else with_null_column(rows, "fold", pa.int64())


def newest_fingerprint(code: str | None) -> str | None:
    """Format 2 stored two fingerprints as `first:second`, and format 1 only the first. Keep the last."""
    return code.rpartition(":")[2] if code else None


def _kept_selections(run: Json) -> list[str]:
    """Return the rules of selection that the run's trials keep their answers under."""
    selections = ["best-val-loss", "best-val-acc", "last"]
    if run["data"].get("columns") or run["preset"] == "own" or run["settings"]["select"] != "best-val-loss":
        selections.append("best-val-worst-group")
    return selections


def _presets_grid(run: Json) -> tuple[list[str], list[str]]:
    """Return the models and the complications that the run's preset had when the run began."""
    if run["preset"] == "own":
        return OWN_MODELS, OWN_COMPLICATIONS
    is_before_rule_learner = "rule_learner" not in run["models"] and set(PAPER_MODELS) <= set(run["models"])
    if run["preset"] == "demo" and not is_before_rule_learner:
        return [*PAPER_MODELS, "rule_learner"], PAPER_COMPLICATIONS
    return PAPER_MODELS, PAPER_COMPLICATIONS


def _upgrade_data(data: Json, launches: list[Json]) -> None:
    """Rename the columns' options, and move to the data what the launches found out about its scenes."""
    data.pop("pixels", None)  # a key of the cache
    if columns := data.get("columns"):
        columns["group"] = columns.pop("groups")
        columns["image_column"] = columns.pop("image")
        columns["cells"] = "numbers"  # 1 and 1.0 were one value, and `a|b` was one class
        if any(note.startswith(MADE_BOTH_SPLITS) for note in data.get("notes", [])):
            columns["split_column"] = "none"  # or today's reader may find splits that format 2 overlooked

    checks = [launch.pop("hans3_scenes") for launch in launches if "hans3_scenes" in launch]
    if any(checks):
        data["rules"] = HANS3_RULES
        data["benchmark"] = "clevr-hans3"
    elif not checks and _is_named_like_hans3(data):  # no sweep has looked at its scenes
        data["benchmark"] = "clevr-hans3"


def _recipe(data: Json) -> str:
    """Say what the presets' own scenes were rendered from. Of other data that is not known."""
    if data["name"] != "built-in scenes" or not data["rendered"]:
        return ""
    return "renderer 1, rules clevr-hans3, seed 0, {train} / {val} / {test}".format(**data["counts"])


def _is_named_like_hans3(data: Json) -> bool:
    has_the_name = re.search("hans.?3|built-in scenes", data["name"], re.IGNORECASE) is not None
    return has_the_name and data["rendered"] and data["classes"] == 3


def _upgrade_model(name: str, model: Json) -> None:
    is_used = {option: model.pop(f"uses_{option}") for option in WEIGHTS_OPTIONS}
    model["pretrained"] = [option for option in WEIGHTS_OPTIONS if is_used[option]]
    model["training"] = TRAINING_DEFAULTS | model["training"]
    model["code"] = newest_fingerprint(model["code"])
    model["method_code"] = newest_fingerprint(model.get("method_code"))
    model["algorithm_version"] = 1
    if model.get("told") == EVERY_ROW_IS_TOLD:
        model["told"] = ""
    if model["code"] is None and name in FITTERS:
        model["fitter"] = FITTERS[name]


def _search(tuning: Json) -> Json:
    samples = tuning.pop("draws")
    for sample in samples:
        sample["hyperparameters"] = sample.pop("settings")
    return tuning | {"samples": samples, "fold": None}
