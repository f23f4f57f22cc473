"""Measure whether the maps of `sassy explain` light up a planted shortcut.

The run must have each model both with no complication and under `shortcut`. The images are those that the
second model gets wrong by giving their mark's class. The control is the first model, which never saw a mark:
it is mapped on the same images, for the same two classes, with the same cover.
"""

import argparse
import io
import time

import numpy as np
from PIL import Image

from sassy_ray.common.seeding import stream
from sassy_ray.diagnosis.attribution import occlusion_map
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.mistakes import answers_on_test, class_average
from sassy_ray.diagnosis.on_request import find_trial
from sassy_ray.diagnosis.pictures import enlarged, thumbnail, with_map
from sassy_ray.runs.opening import open_run
from sassy_ray.study.corruptions import _marked

PICTURED = 4  # images of each model


def mark_of(label: int, size: int) -> np.ndarray:
    """Return a class's mark as the complication paints it, on a black image."""
    return _marked(label, np.zeros((size, size, 3), np.float32), stream(0, "unused"))


def misled(finished: FinishedTrial, most: int) -> list[tuple[np.ndarray, int, int]]:
    """Return random test images that a trial took for their mark's class, each with that and its own."""
    answers = answers_on_test(finished)
    labels = answers["label"].to_numpy()
    predictions = answers["prediction"].to_numpy()
    wrong = stream(0, "maps").permutation(np.flatnonzero(labels != predictions))
    images = finished.images("test", finished.spec.chosen("test").rows[wrong])
    found = []
    for image, said, label in zip(images, predictions[wrong].tolist(), labels[wrong].tolist(), strict=True):
        mark = mark_of(said, len(image))
        if (image == mark)[mark.any(2)].all():
            found.append((image, said, label))
    return found[:most]


def on_the_mark(weights: np.ndarray, is_mark: np.ndarray) -> tuple[float, bool]:
    """Return the share of a map that is on the mark, and whether its peak is. An empty map has neither."""
    fine = enlarged(weights, len(is_mark))
    if not fine.any():
        return 0, False
    return fine[is_mark].sum() / fine.sum(), fine[is_mark].max() == 1


def measure(run: str, model: str, most: int) -> list[list[bytes]]:
    """Print one model's figures. Return some of the images, each with its map and the control's."""
    with_shortcut = find_trial(run, model, "shortcut")
    control = find_trial(run, model, "none")
    cases = misled(with_shortcut, most)
    is_mark = mark_of(0, with_shortcut.model.image_size).max(2) > 0
    print(f"{model}: {len(cases)} images, of which the mark covers {is_mark.mean():.1%}")
    if not cases:
        return []

    pictures = [[thumbnail(image)] for image, _, _ in cases]
    for title, finished in {"trained with the mark": with_shortcut, "control": control}.items():
        network = finished.model
        started = time.process_time()
        scores = []
        for (image, said, label), row in zip(cases, pictures, strict=True):
            weights = occlusion_map(network, image, said, label, class_average(with_shortcut, label))
            scores.append(on_the_mark(weights, is_mark))
            row.append(with_map(image, weights))
        seconds = (time.process_time() - started) / len(cases)
        shares, peaks = np.array(scores).T
        print(
            f"  {title}: {shares.mean():.0%} of the map is on the mark, and the peak in {peaks.sum():.0f}. "
            f"A map takes {seconds:.1f} core-seconds."
        )
    return pictures[:PICTURED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--images", type=int, default=20, help="for each model, at most")
    parser.add_argument("--pictures", metavar="FILE.png", help="draw some images, maps and controls")
    options = parser.parse_args()
    rows: list[np.ndarray] = []
    for model in open_run(options.run).manifest.models:
        pictures = measure(options.run, model, options.images)
        rows += [np.hstack([np.asarray(Image.open(io.BytesIO(png))) for png in row]) for row in pictures]
    if options.pictures and rows:
        Image.fromarray(np.vstack(rows)).save(options.pictures)


if __name__ == "__main__":
    main()
