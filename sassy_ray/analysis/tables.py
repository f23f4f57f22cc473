"""The paper's Tables 1 to 3, and the table that sets unlike studies side by side."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from sassy_ray.analysis import captions
from sassy_ray.analysis.formats import TERMINAL_WIDTH, Entry, Table
from sassy_ray.analysis.outcomes import WORST
from sassy_ray.analysis.statistics import t_interval
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.clevr import paper
from sassy_ray.study.complications import BASE, Identity

ACCURACIES = ("train_acc", "val_acc", "test_acc")
NOTHING = "–"
SPREAD = "mean ± sample standard deviation over n seeds (no ± for one seed)"


def mean_and_spread(values: np.ndarray) -> str:
    """(seeds,) as `0.804 ± 0.026`."""
    if len(values) < 2:
        return f"{values[0]:.3f}" if len(values) else NOTHING
    return f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"


def short_count(number: float) -> str:
    """Three significant digits, as in `11.2M` or `539K`."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= size:
            return f"{rounded / size:#.3g}".rstrip(".") + suffix
    return f"{number:.0f}"


def leaders(study: Study, complication: str) -> list[str]:
    """Of the models that learned, those with the highest mean as printed. None with nothing to compare."""
    done = [(model, complication) for model in study.models if study.finished((model, complication))]
    means = {
        cell[0]: float(f"{study.scores(cell).mean():.3f}") for cell in done if not study.has_failed(cell)
    }
    return [model for model, mean in means.items() if mean == max(means.values())] if len(done) > 1 else []


def is_even(study: Study, complication: str) -> bool:
    """Whether every model planned under a complication has finished the same seeds."""
    return len({tuple(study.finished((m, complication))) for m in study.models_under(complication)}) == 1


def table1(study: Study) -> Table:
    rows, records = [], []
    for name, title in study.models.items():
        model = study.manifest.models[name]
        counts = short_count(model.parameters), short_count(model.trainable_parameters)
        is_quoted = study.is_the_papers and name in paper.TABLE1
        quoted = [f"paper {figure}" for figure in paper.TABLE1[name]] if is_quoted else ["", ""]
        words = [Entry(text) for text in (title, model.perception, model.reasoner)]
        rows.append(words + [Entry(text, aside=aside) for text, aside in zip(counts, quoted, strict=True)])
        records.append(
            {"model": name, "title": title, "perception": model.perception, "reasoner": model.reasoner}
            | {"overall": counts[0], "trainable": counts[1]}
            | {"parameters": model.parameters, "trainable_parameters": model.trainable_parameters}
        )
    return Table(
        "Table 1",
        "The architectures, with parameters counted on the built models.",
        ["Model", "Perception", "Reasoning", "Parameters", "Trainable"],
        rows,
        labels=3,
        records=records,
        protocol=captions.provenance(study),
    )


def table2(study: Study) -> Table:
    rows, records, metrics = [], [], ("val_acc", "test_acc")
    ours = "This run" if len(study.runs) == 1 else "These runs"
    for model, title in ((paper.PURE, "Pure ResNet18"), (paper.CONCEPT, "Concept Learner")):
        cell = (model, BASE)
        stammer = "Stammer et al. 2021" + ", ResNet34" * (model == paper.PURE)
        for source, figures in ((stammer, paper.STAMMER[model]), ("SaSSY paper", paper.TABLE3[cell])):
            texts = [title, f"{source} (quoted)", *(str(figures[metric]) for metric in metrics), ""]
            rows.append([Entry(text) for text in texts])
            record = {"model": model, "source": source, "quoted": True, "n": None, "planned": None}
            for metric in metrics:
                record |= _columns(metric, str(figures[metric]), *figures[metric])
            records.append(record | {"selection": None, "data": "CLEVR-Hans3", "flag": ""})
        measured = [mean_and_spread(study.scores(cell, metric)) for metric in metrics]
        source = ours + f" ({study.flag(cell)})" * bool(study.flag(cell))
        rows.append([Entry(text) for text in (title, source, *measured, seed_count(study, cell))])
        records.append({"model": model, "source": ours, "quoted": False} | record_of(study, cell, metrics))
    return Table(
        "Table 2",
        "Accuracy under the base condition, beside published figures for CLEVR-Hans3. Quoted rows were not "
        f"measured here; the others are the {SPREAD}.",
        ["Model", "Source", "Val acc", "Test acc", "n"],
        rows,
        labels=2,
        grouped=True,
        records=records,
        protocol=captions.provenance(study),
        warnings=captions.warnings(study),
    )


def table3(study: Study) -> Table:
    rows, records, notes = [], [], []
    metrics = {WORST: "Worst group"} if study.metric == WORST else {}
    metrics |= dict(zip(ACCURACIES, ["Train acc", "Val acc", "Test acc"], strict=True))
    provisional, is_flagged = False, any(map(study.flag, study.planned))
    for complication, heading in study.complications.items():
        best = leaders(study, complication)
        if best and not is_even(study, complication):
            heading, provisional = f"{heading} †", True
        for model in study.models_under(complication):
            cell = (model, complication)
            row = [Entry(heading), Entry(study.models[model])]
            for metric in metrics:
                is_quoted = study.is_the_papers and metric in paper.TABLE3.get(cell, ())
                quoted = f"paper {paper.TABLE3[cell][metric]}" if is_quoted else ""
                bold = metric == study.metric and model in best
                row.append(Entry(mean_and_spread(study.scores(cell, metric)), bold, quoted))
            rows.append([*row, Entry(seed_count(study, cell)), *[Entry(study.flag(cell))] * is_flagged])
            names = {"model": model, "complication": complication, "best": model in best}
            records.append(names | record_of(study, cell, tuple(metrics)))
    if is_flagged:
        notes.append("A model that is collapsed or at chance in half its seeds or more is never marked best.")
    notes += captions.rule_notes(study)
    if provisional:
        notes.insert(0, "† The models here have not all finished the same seeds, so the best is provisional.")
    return Table(
        "Table 3",
        f"Accuracy as the {SPREAD}. Bold marks the highest mean {study.measure} under each complication, "
        "ties included; it is not a test of significance.",
        ["Complication", "Model", *metrics.values(), "n", *["Flag"] * is_flagged],
        rows,
        labels=2,
        grouped=True,
        notes=notes,
        width=TERMINAL_WIDTH + 40 * (WORST in metrics),
        records=records,
        protocol=captions.provenance(study),
        warnings=captions.warnings(study),
    )


def side_by_side(studies: Mapping[str, Study]) -> Table:
    """Test accuracy with a column for each study, by its label."""
    models = {name: title for study in studies.values() for name, title in study.models.items()}
    headings: dict[Identity, str] = {}
    for study in studies.values():
        for name, title in study.complications.items():
            headings.setdefault(study.manifest.complications[name].identity, title)
    rows, records, changed, (first_label, first) = [], [], False, next(iter(studies.items()))
    for (identity, heading), (model, title) in product(headings.items(), models.items()):
        texts = {}
        for label, study in studies.items():
            if (cell := (model, study.manifest.names.get(identity, ""))) in study.planned:
                texts[label] = (
                    f"{mean_and_spread(study.scores(cell, 'test_acc'))} (n = {seed_count(study, cell)})"
                )
                texts[label] += f", {study.flag(cell)}" * bool(study.flag(cell))
                names: dict[str, Any] = {"run": label, "model": model, "complication": cell[1]}
                change = _change(first, study, model, identity)
                low, high = t_interval(change) or (None, None)
                names |= {"change": change.mean() if len(change) else None, "low": low, "high": high}
                if len(change):
                    changed = True
                    ends = f" ({low:+z.3f} to {high:+z.3f})" if low is not None else ""
                    texts[label] += f", change {change.mean():+z.3f}{ends}".replace("-", "−")
                records.append(names | record_of(study, cell, ACCURACIES))
        if texts:
            rows.append([Entry(heading), Entry(title), *(Entry(texts.get(k, NOTHING)) for k in studies)])
    notes = []
    for label, study in studies.items():
        sentences = [f"{label}: {captions.listed(study.runs)}.", captions.provenance(study)]
        if changes := first.manifest.differences(study.manifest):
            sentences.append(f"Changes from {first_label}: {captions.listed(changes, 6, '; ')}.")
        notes.append(" ".join(sentences + captions.warnings(study)))
    return Table(
        "Side by side",
        f"Test accuracy as the {SPREAD}. These runs differ in data, weights, settings or code, so they are "
        "neither averaged nor tested against each other."
        + f" A change is from {first_label} on the same test images, by seed, with its 95% interval."
        * changed,
        ["Complication", "Model", *studies],
        rows,
        labels=2,
        grouped=True,
        records=records,
        warnings=notes,
    )


def _change(first: Study, study: Study, model: str, identity: Identity) -> np.ndarray:
    """(seeds that both have,): none unless both are tables with the same test split."""
    images = first.manifest.data.test_digest
    if study is first or not images or images != study.manifest.data.test_digest:
        return np.zeros(0)
    a, b = (each.finished((model, each.manifest.names.get(identity, ""))) for each in (first, study))
    return np.array([b[seed]["test_acc"] - a[seed]["test_acc"] for seed in a if seed in b])


def seed_count(study: Study, cell: Cell) -> str:
    done, planned = len(study.finished(cell)), len(study.planned.get(cell, []))
    return "not planned" if not planned else str(done) if done == planned else f"{done} of {planned}"


def record_of(study: Study, cell: Cell, metrics: tuple[str, ...]) -> dict[str, Any]:
    record: dict[str, Any] = {"n": len(study.finished(cell)), "planned": len(study.planned.get(cell, []))}
    for metric in metrics:
        values = study.scores(cell, metric)
        mean = float(values.mean()) if len(values) else None
        spread = float(values.std(ddof=1)) if len(values) > 1 else None
        record |= _columns(metric, mean_and_spread(values) if len(values) else None, mean, spread)
    return record | {"selection": study.selection, "data": study.manifest.data.name, "flag": study.flag(cell)}


def _columns(metric: str, text: str | None, mean: float | None, spread: float | None) -> dict[str, Any]:
    return {metric: text, f"{metric}_mean": mean, f"{metric}_std": spread}
