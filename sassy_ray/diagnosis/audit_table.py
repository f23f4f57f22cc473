"""Writes audits as the table that a person reviews, and that --fixes reads back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sassy_ray.analysis.formats import records_as_csv
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.fixes import Fix
from sassy_ray.data.fixes_file import DROP, KEEP
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import Trial

HOW_TO_REVIEW = (
    f"In the column decision, write {KEEP} to keep a label, a class to change it, or {DROP} to leave the "
    "image out. Where you write nothing, the suggestion is taken, if there is one."
)
CAPTION = (
    "Suspect labels. The score is the probability that a label is wrong. Review a copy of this table, "
    f"and pass it to sassy sweep --fixes. {HOW_TO_REVIEW} Rows under a complication that spoiled labels on "
    "purpose change nothing."
)

Record = dict[str, Any]


def audit_records(manifest: Manifest, audits: Mapping[Trial, Sequence[Mapping[str, Any]]]) -> list[Record]:
    """Return a row for each image of each audit. Those of the data's own labels come first."""
    own_labels = []
    spoiled_labels = []
    for trial, images in audits.items():
        records = [_record(trial, image) for image in images]
        if trial.complication == manifest.base:
            own_labels += _with_earlier_fixes(records, trial, manifest.data)
        else:
            spoiled_labels += records
    if manifest.data.folds:
        own_labels = _by_image(own_labels)

    records = own_labels + spoiled_labels
    if not any(record["source_split"] for record in records):
        for record in records:
            del record["source_split"]
    return records


def audit_csv(records: list[Record]) -> str:
    """Write those rows as the file that --fixes reads, with a caption that says how to review it."""
    for record in records:
        record["caption"] = ""
    records[0]["caption"] = CAPTION
    return records_as_csv(records)


def fixes_csv(data: Dataset) -> str:
    """Write the fixes that a run trained with, as a table that gives another run the same."""
    from sassy_ray.data.fixing import decision_text

    assert data.fixes is not None
    records = [
        {
            "image": fix.image,
            "label": data.class_name(fix.old_label),
            "suggested": "" if fix.is_decided else data.class_name(fix.new_label),
            "decision": decision_text(fix, data) if fix.is_decided else "",
            "fold": fix.fold or "",
            "source_split": fix.source_split,
        }
        for fix in data.fixes.entries
    ]
    return records_as_csv(records)


def _record(trial: Trial, image: Mapping[str, Any]) -> Record:
    return {
        "image": image["image"],
        "label": image["label"],
        "suggested": image.get("suggested"),
        "decision": "",
        "score": image.get("score"),
        **trial.as_dict(),
        "source_split": image.get("source_split", ""),
    }


def _with_earlier_fixes(records: list[Record], trial: Trial, data: Dataset) -> list[Record]:
    """Fill in the fixes that the audited run had, so that a second round of review adds to the first."""
    if data.fixes is None:
        return records
    from sassy_ray.data.fixing import decision_text

    by_image = {(record["image"], record["source_split"]): record for record in records}
    for fix in data.fixes.entries:
        if fix.fold != (trial.fold or 0):
            continue
        record = by_image.setdefault((fix.image, fix.source_split), _unaudited(trial, fix))
        record["label"] = data.class_name(fix.old_label)
        if fix.is_decided:
            record["decision"] = decision_text(fix, data)
        elif record["suggested"] is None:
            record["suggested"] = data.class_name(fix.new_label)
    return list(by_image.values())


def _unaudited(trial: Trial, fix: Fix) -> Record:
    """Return the row of an image that was dropped, and so has no score."""
    return _record(trial, {"image": fix.image, "label": "", "source_split": fix.source_split})


def _by_image(records: Iterable[Record]) -> list[Record]:
    """Put each image's rows from all the folds together, the image with the highest score first."""
    together: dict[tuple[str, str], list[Record]] = {}
    for record in sorted(records, key=lambda record: -(record["score"] or 0)):
        together.setdefault((record["image"], record["source_split"]), []).append(record)
    return [record for rows in together.values() for record in rows]
