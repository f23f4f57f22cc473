"""`sassy explain`"""

import argparse
import json
from pathlib import Path
from typing import Any

from sassy_ray.common.terminal import say, show, visible


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN", help="the run's folder or URI")
    add("images", nargs="*", metavar="IMAGE", help="to explain one by one, in place of the model as a whole")
    add("--model", required=True)
    add("--complication", help="default: confounder or none, or else the first")
    add("--seed", type=int, help="default: the first")
    add("--json", action="store_true")
    add("--out", metavar="DIR", help="for the pictures of attributions (default: RUN/explanations)")
    add("--trust-code", action="store_true", help="run the code that someone else's run holds for its model")


def run(options: argparse.Namespace) -> int:
    from sassy_ray.runs.diagnoses import MISTAKES, NO_WORD, RELIANCE, matching, read_insights, reliance_words
    from sassy_ray.runs.opening import require_manifest
    from sassy_ray.runs.storage import Storage

    manifest = require_manifest(storage := Storage(options.folder))
    trial = matching(manifest, manifest.trials, options.model, options.complication, options.seed)
    found = next(
        (
            each
            for each in read_insights(storage)
            if each.trial == trial and each.kind in (MISTAKES, RELIANCE)
        ),
        None,
    )
    answers: list[dict[str, Any]] = []
    pictures: list[bytes | None] = []
    if options.images or not found:
        from sassy_ray.diagnosis.requests import explain, explain_images, subject_of

        subject = subject_of(storage, manifest, trial, options.trust_code, needs_train=False)
        found = None if options.images else explain(subject)
        for answer, picture in explain_images(subject, options.images):
            answers, pictures = [*answers, answer], [*pictures, picture]
    if found and found.kind == RELIANCE:
        lines = [f"What {trial} relies on, with the fall in the class's probability if that is changed:"]
        for label, each in enumerate(answers := found.content):
            words = [
                f"{text} {fall:.2f}" + " (not in the rule)" * is_unasked
                for text, fall, is_unasked in reliance_words(each)
            ]
            lines.append(f"  {manifest.data.class_title(label)}: {', '.join(words) or NO_WORD}")
    else:
        lines = []
        if found:
            answers, pictures = found.content["images"], list(found.pictures[1::2])
            lines = [f"The most confident mistakes of {trial} in its worst group, {found.content['group']}:"]
            lines = lines if answers else [f"{trial} made no mistake on test."]
        out, folder = (Storage(options.out), "") if options.out else (storage, f"explanations/{trial.path}/")
        for number, (answer, picture) in enumerate(zip(answers, pictures, strict=True), 1):
            if picture:
                out.write(name := f"{folder}{number}-{Path(answer['image']).stem}.png", picture)
                answer["picture"] = f"{out}/{name}"
            lines.append(
                f"{answer['image']}: {answer.get('said') or 'class ' + answer['class']}  "
                f"{answer.get('picture', '')}"
            )
            for thing, fall in zip(answer.get("objects", ()), answer.get("attribution", ()), strict=False):
                lines.append(
                    f"  {fall:+.2f}  "
                    + " ".join(thing[name] for name in ("size", "color", "material", "shape"))
                )
        if any(pictures):
            say("In the pictures, red marks what counted most.")
    print(json.dumps(answers, indent=1)) if options.json else show("\n".join(map(visible, lines)))
    return 0
