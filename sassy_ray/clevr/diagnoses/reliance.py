"""Explains a model on object tables by the words that it relies on for each class."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.wording import in_words
from sassy_ray.clevr.scenes.objects import first_draw
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.seeding import stream
from sassy_ray.diagnosis.base import register
from sassy_ray.diagnosis.explanation import ExplainedImage, Explanation
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.runs.diagnoses import StoredDiagnosis

if TYPE_CHECKING:
    from torch import Tensor, nn

    from sassy_ray.clevr.diagnoses.perturbations import Trait

IMAGES_PER_CLASS = 100  # from the validation set
SMALLEST_FALL = 0.1  # in the class's mean probability, for a word to count
FALSE_WORD_RATE = 0.05  # how often chance may make any word of a class count
NO_WORD = "no one word is shown to matter"


class ReliedWord(TypedDict):
    """A word that a model relies on for one class."""

    word: str
    of: str | None  # the shape that it describes, or None if the word is itself a shape
    fall: float  # in the class's mean probability when the word is changed
    in_rule: bool | None  # whether the class's rule asks for it, or None if the rules are not known


ClassReliance = TypedDict(
    "ClassReliance",
    {
        "class": str | int,
        "relies_on": list[str],  # the words alone, each once
        "not_in_rule": list[str] | None,  # the words with their shapes, or None if the rules are not known
        "details": list[ReliedWord],  # the largest fall first
    },
)


class Reliance(Explanation[list[ClassReliance]]):
    """Changes one word at a time in the validation set's tables, and watches the model's answers."""

    name = "reliance"
    order = 20

    def applies_to(self, finished: FinishedTrial) -> bool:
        return finished.input.gives_tables

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[list[ClassReliance]]:
        from sassy_ray.clevr.models.slot_attention import binarise

        feed = finished.feed("val")
        data = finished.manifest.data
        known_rules = finished.manifest.known_rules
        rules = Rules.of_tables(known_rules) if known_rules else None
        probabilities = probabilities_by(finished.model.reasoner, finished.architecture.fitter is not None)

        classes: list[ClassReliance] = []
        for label in range(data.classes):
            indices = (feed.labels == label).nonzero()[:IMAGES_PER_CLASS, 0]
            tables = binarise(first_draw(feed.inputs(indices)))
            rule = rules.classes[label] if rules else None
            words = relied_words(tables, probabilities, label, rule)
            not_in_rule = [phrase(word) for word in words if not word["in_rule"]]
            classes.append(
                {
                    "class": data.class_names[label] if data.class_names else label,
                    "relies_on": list(dict.fromkeys(word["word"] for word in words)),
                    "not_in_rule": not_in_rule if rules else None,
                    "details": words,
                }
            )
        return StoredDiagnosis(finished.trial, self.name, classes, [])

    def explain_image(
        self, finished: FinishedTrial, image: np.ndarray, answer: dict[str, Any]
    ) -> ExplainedImage:
        import torch

        from sassy_ray.clevr.diagnoses.perturbations import object_falls
        from sassy_ray.inputs.pixels import network_input

        table = finished.model.perception(network_input(torch.from_numpy(image[None])))[0]
        falls = object_falls(finished.model.reasoner, table, answer["label"])
        details = [
            f"  {fall:+.2f}  {thing['size']} {thing['color']} {thing['material']} {thing['shape']}"
            for thing, fall in zip(answer.get("objects", ()), falls, strict=False)
        ]
        return ExplainedImage(answer | {"attribution": falls}, f"class {answer['class']}", details=details)

    def show(
        self, finished: FinishedTrial, result: StoredDiagnosis[list[ClassReliance]], output: Output
    ) -> None:
        lines = [
            f"What {result.trial} relies on, with the fall in the class's probability if that is changed:"
        ]
        for label, reliance in enumerate(result.content):
            words = ", ".join(_with_fall(word) for word in reliance["details"])
            lines.append(f"  {finished.manifest.data.class_title(label)}: {words or NO_WORD}")
        output.answer(lines, result.content)

    def findings(self, study: Study) -> list[Finding]:
        """Name the first model that relies on words that the rules do not ask for."""
        for result in self.results_in(study):
            cases = [
                f"“{reliance['not_in_rule'][0]}” for {study.manifest.data.class_title(label)}"
                for label, reliance in enumerate(result.content)
                if reliance["not_in_rule"]
            ]
            if cases:
                point = f"{study.models[result.trial.model]} relies on"
                return [Finding(point, f"{in_words(cases, 4)}, which the rules do not ask for.")]
        return []

    def html(self, study: Study) -> str:
        results = self.results_in(study)
        if not results:
            return ""
        return render(
            "sassy_ray.clevr.diagnoses",
            "reliance.html",
            study=study,
            results=results,
            phrase=phrase,
            no_word=NO_WORD,
        )


def relied_words(
    tables: Tensor, probabilities: Callable[[Tensor], Tensor], label: int, rule: ClassRule | None
) -> list[ReliedWord]:
    """Return the words that a model relies on in one class's binarised tables, the largest fall first."""
    from sassy_ray.clevr.diagnoses.perturbations import trait_falls

    rng = stream(0, "reliance", label)
    traits = list(trait_falls(tables, lambda changed: probabilities(changed)[:, label], rng))
    words = []
    for trait, falls in traits:
        fall = float(falls.mean())
        if fall >= SMALLEST_FALL and _is_beyond_chance(falls.numpy(), FALSE_WORD_RATE / len(traits)):
            in_rule = _asks_for(rule, trait) if rule else None
            words.append(ReliedWord(word=trait.word, of=trait.shape, fall=fall, in_rule=in_rule))
    return sorted(words, key=lambda word: -word["fall"])


def _is_beyond_chance(falls: np.ndarray, level: float) -> bool:
    """Tell whether the images' mean fall is above zero, by a one-sided t test."""
    from scipy.special import stdtrit  # the t distribution's quantiles, without the slow `scipy.stats`

    if len(falls) < 2:
        return False
    standard_error = falls.std(ddof=1) / np.sqrt(len(falls))
    return bool(falls.mean() > -stdtrit(len(falls) - 1, level) * standard_error)


def phrase(word: ReliedWord) -> str:
    """Return a word with the shape that it describes, as in "gray cube"."""
    if word["of"]:
        return f"{word['word']} {word['of']}"
    return word["word"]


def _with_fall(word: ReliedWord) -> str:
    text = f"{phrase(word)} {word['fall']:.2f}"
    if word["in_rule"] is False:
        text += " (not in the rule)"
    return text


def probabilities_by(reasoner: nn.Module, has_fitter: bool) -> Callable[[Tensor], Tensor]:
    """Return a function that gives a reasoner's probability of each class for each table.

    For a model that goes by rules, it is the probability that the class's rule holds, since the class
    that misses its rule most narrowly would still win.
    """
    import torch

    from sassy_ray.clevr.models.logic_reasoner import LogicReasoner
    from sassy_ray.models.fast import accelerate

    fast = accelerate(torch.nn.Sequential(reasoner))  # the form in which its trial scored it

    @torch.no_grad()
    def probabilities(tables: Tensor) -> Tensor:
        if has_fitter and isinstance(reasoner, LogicReasoner):
            return reasoner.log_probabilities(tables).exp()
        return fast(tables).softmax(1)

    return probabilities


def _asks_for(rule: ClassRule, trait: Trait) -> bool:
    """Tell whether a rule requires the trait's word of an object that can have the trait's shape."""
    for pattern in rule.patterns:
        required = dict(pattern.required)
        allows_shape = trait.shape is None or required.get("shape", trait.shape) == trait.shape
        if required.get(trait.attribute) == trait.word and allows_shape:
            return True
    return False


register(Reliance())
