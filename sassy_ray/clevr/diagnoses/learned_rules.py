"""Reads the rules that the Rule Learner found, and reports them beside the true ones and across seeds."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import safetensors

from sassy_ray.analysis.formats import Entry, Table
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.wording import in_words
from sassy_ray.clevr.architectures import RULE_LEARNER
from sassy_ray.clevr.fitters import RuleSearch
from sassy_ray.clevr.logic.rule_text import (
    NO_FIT,
    Learned,
    as_file,
    fits,
    is_undecided,
    notes,
    without_unsound_factors,
)
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, one_line, warn
from sassy_ray.diagnosis.base import Diagnosis, register
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.diagnosis.trial_choice import default_complication
from sassy_ray.runs.diagnoses import StoredDiagnosis
from sassy_ray.runs.health import require_weights
from sassy_ray.study.trial import Trial

RULES_TENSOR = "reasoner._extra_state"  # the entry of the weights file that holds the rules, as JSON
CLASSES_BESIDE_RANKING = 8


class CommonRule(NamedTuple):
    """The rule that most seeds learned for one class under one complication."""

    class_title: str
    learned: Learned  # by the first of those seeds
    seed: int  # that first one
    agreeing: int  # the number of seeds that learned it
    seeds: int  # the number of seeds in all
    true_rule: ClassRule | None  # None if the rules are not known
    right: int  # the number of seeds that learned the true rule, if that is known

    @property
    def text(self) -> str:
        """The rule in words."""
        return " and ".join(self.learned["objects"]) if fits(self.learned) else NO_FIT


class LearnedRules(Diagnosis[list[Learned]]):
    """Takes each class's rule, with the evidence for it, from a Rule Learner's weights file."""

    name = "rules"
    noun = "rules"
    runs_the_model = False
    heading = "The learned rules"
    order = 10
    is_headline = True

    # A report asks for the same study's rules in several places.
    _last_study: Study | None = None
    _last_common_rules: dict[str, list[CommonRule]]

    def applies_to(self, finished: FinishedTrial) -> bool:
        return finished.manifest.models[finished.trial.model].fitter == RuleSearch.name

    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose every seed, since the report counts those that agree. Of folds, choose only the first."""
        done = set(examined)
        return [trial for trial in sweep.trials if trial not in done and trial.fold in (None, 1)]

    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[list[Learned]]:
        trial = finished.trial
        if not self.applies_to(finished):
            raise InputError(f"{trial.model} learns no rules: only the built-in {RULE_LEARNER.name} does.")
        tensors = dict(safetensors.deserialize(require_weights(finished.storage, finished.manifest, trial)))
        return StoredDiagnosis(trial, self.name, json.loads(tensors[RULES_TENSOR]["data"]), [])

    def show(self, finished: FinishedTrial, result: StoredDiagnosis[list[Learned]], output: Output) -> None:
        classes = [without_unsound_factors(learned) for learned in result.content]
        titles = [one_line(finished.manifest.data.class_title(label)) for label in range(len(classes))]
        heading = f"Learned by {one_line(str(result.trial))}. Brackets mark suspected confounders."
        output.answer(as_file(heading, classes, titles).split("\n"), classes)
        if unfit := sum(not fits(learned) for learned in classes):
            warn(f"{NO_FIT} {unfit} of the {len(classes)} classes.")

    def results_in(self, study: Study) -> list[StoredDiagnosis[list[Learned]]]:
        """Return the results of all the pooled runs, since every seed counts."""
        return self.results_among(study.pooled_diagnoses)

    def findings(self, study: Study) -> list[Finding]:
        common = self._common_rules(study)
        if not common:
            return []
        return [_finding(study, common)]

    def html(self, study: Study) -> str:
        common = self._common_rules(study)
        if not common:
            return ""
        first = next(iter(common))
        return render(
            "sassy_ray.clevr.diagnoses",
            "learned_rules.html",
            rules=common[first],
            table=_table(study, common),
            notes=notes,
            folds=study.manifest.settings.folds,
        )

    def html_beside_ranking(self, study: Study) -> str:
        common = self._common_rules(study)
        if not common:
            return ""
        first = next(iter(common))
        return render(
            "sassy_ray.clevr.diagnoses",
            "rules_beside_ranking.html",
            complication=study.complications[first],
            rules=common[first][:CLASSES_BESIDE_RANKING],
            count=count,
        )

    def _common_rules(self, study: Study) -> dict[str, list[CommonRule]]:
        if study is not self._last_study:
            self._last_common_rules = common_rules(study, self.results_in(study))
            self._last_study = study
        return self._last_common_rules


def common_rules(
    study: Study, results: Sequence[StoredDiagnosis[list[Learned]]]
) -> dict[str, list[CommonRule]]:
    """Return each class's most common rule under each complication, with the base condition first."""
    if not results:
        return {}
    results = sorted(results, key=lambda result: result.trial.seed)
    learned = defaultdict[str, dict[int, list[Learned]]](dict)
    for result in results:
        learned[result.trial.complication][result.trial.seed] = result.content

    first = default_complication(study.manifest, [result.trial for result in results])
    complications = [first, *(name for name in study.complications if name in learned and name != first)]
    data = study.manifest.data
    known = Rules.of_tables(study.manifest.known_rules) if study.manifest.known_rules else None

    common = defaultdict(list)
    for complication in complications:
        for label in range(data.classes):
            by_seed = {seed: classes[label] for seed, classes in learned[complication].items()}
            true_rule = known.classes[label] if known else None
            common[complication].append(_most_common(data.class_title(label), by_seed, true_rule))
    return dict(common)


def _most_common(class_title: str, by_seed: Mapping[int, Learned], true_rule: ClassRule | None) -> CommonRule:
    """Find the rule that most seeds learned for one class. Of those that tie, the first seed's wins."""
    essences = {seed: _essence(learned) for seed, learned in by_seed.items()}
    votes = Counter(essences.values())
    winner = max(essences, key=lambda seed: votes[essences[seed]])
    return CommonRule(
        class_title=class_title,
        learned=without_unsound_factors(by_seed[winner]),
        seed=winner,
        agreeing=votes[essences[winner]],
        seeds=len(by_seed),
        true_rule=true_rule,
        right=votes[tuple(true_rule.essence)] if true_rule else 0,
    )


def _essence(learned: Learned) -> tuple[str, ...]:
    """Return what two rules must share to agree: all but their brackets. Rules that do not fit all agree."""
    if not fits(learned):
        return ()
    return tuple(ClassRule.parse(*learned["objects"]).essence)


def _table(study: Study, common: Mapping[str, list[CommonRule]]) -> Table:
    """Tabulate the rules under every complication."""
    text_columns = ["Complication", "Class", "Learned"]
    count_columns = ["Seeds agree"]
    if study.manifest.known_rules:
        text_columns.append("True")
        count_columns.append("Seeds right")

    rows = []
    for complication, rules in common.items():
        for rule in rules:
            texts = [study.complications[complication], rule.class_title, rule.text]
            counts = [f"{rule.agreeing} of {rule.seeds}"]
            if rule.true_rule:
                texts.append(str(rule.true_rule))
                counts.append(f"{rule.right} of {rule.seeds}")
            rows.append([Entry(text) for text in texts + counts])
    return Table("", "", text_columns + count_columns, rows, labels=len(text_columns), grouped=True)


def _finding(study: Study, common: Mapping[str, list[CommonRule]]) -> Finding:
    """Say how often the true rule was found, or where that is not known, how often the seeds agree."""
    first = next(iter(common))
    if not any(fits(rule.learned) for rule in common[first]):
        return Finding(
            "The Rule Learner finds no short rule", f"for any class under {study.complications[first]}."
        )

    all_rules = [rule for rules in common.values() for rule in rules]
    if study.manifest.known_rules:
        point = "The Rule Learner finds the true rule"
        right = sum(rule.right for rule in all_rules)
        total = sum(rule.seeds for rule in all_rules)
        tally = f"in {right} of {total} cases, over classes, complications and seeds."
    else:
        point = "The Rule Learner finds a short rule"
        fitting = [rule for rule in all_rules if fits(rule.learned)]
        tally = f"in {len(fitting)} of {len(all_rules)} cases, over classes and complications."
        if all(rule.seeds > 1 for rule in fitting):
            unanimous = sum(rule.agreeing == rule.seeds for rule in fitting)
            tally += f" In {unanimous} of them, every seed finds the same."
    return Finding(point, " ".join([tally, *_remarks(common[first])]))


def _remarks(rules: Sequence[CommonRule]) -> list[str]:
    """Return sentences on what one complication's rules set aside, do not fit, and leave undecided."""
    fitting = [rule for rule in rules if fits(rule.learned)]
    confounders = []
    for rule in fitting:
        words = [entry["word"] for entry in rule.learned["dropped"] if entry["word"]]
        confounders += [f"“{word}” for {rule.class_title}" for word in words]
    undecided = sum(is_undecided(entry) for rule in fitting for entry in rule.learned["undecided"])

    sentences = []
    if confounders:
        sentences.append(f"It sets aside {in_words(confounders, 4)} as suspected confounders.")
    if len(fitting) < len(rules):
        sentences.append(f"No short rule fits {len(rules) - len(fitting)} of the {len(rules)} classes.")
    if undecided:
        sentences.append(f"On {undecided} of the words that it kept, the data cannot decide.")
    return sentences


LEARNED_RULES = LearnedRules()
register(LEARNED_RULES)
