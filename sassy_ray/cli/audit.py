"""`sassy audit`"""

import argparse
import json

from sassy_ray.common.terminal import say, show, visible

SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("--complication", help="whose labels (default: the data's own, unless only others were audited)")
    add("--model", help="whose view of the images (default: the one that did best on validation)")
    add("--seed", type=int)
    add(
        "--json", action="store_true", help="print image, label, suggested and score for every training image"
    )
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    from sassy_ray.runs.diagnoses import AUDIT, audit_sentence, auditors, matching, read_insights, suggestion
    from sassy_ray.runs.opening import require_manifest
    from sassy_ray.runs.storage import Storage

    manifest = require_manifest(storage := Storage(options.folder))
    stored = {each.trial: each for each in read_insights(storage) if each.kind == AUDIT}
    trial = matching(
        manifest,
        [*stored, *auditors(storage, manifest)],
        options.model,
        options.complication,
        options.seed,
        list(stored),
    )
    if not (found := stored.get(trial)):
        from sassy_ray.diagnosis.audit import audit
        from sassy_ray.diagnosis.requests import subject_of

        found = audit(subject_of(storage, manifest, trial, options.trust_code, needs_train=True))
    images = found.content["images"]
    (say if options.json else show)(f"{audit_sentence(found.content)} That is as {trial} sees them.")
    if options.json:
        print(json.dumps(images, indent=1))
        return 0
    for row in images[:SHOWN]:
        show(visible(f"  {row['score']:.3f}  {row['image']}: labelled {row['label']}, {suggestion(row)}"))
    say(f"--json lists all {len(images):,}.")
    return 0
