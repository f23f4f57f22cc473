"""A grid: which models, complications and seeds to train."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import islice, product
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.study.architectures import BUILT_IN_MODELS, PAPER_MODELS, RULE_MODELS, Architecture, built_in
from sassy_ray.study.complications import PAPER_COMPLICATIONS, Complication, Condition, as_condition
from sassy_ray.study.methods import PLAIN, as_method, bare_name, full_name, is_built_in
from sassy_ray.study.spaces import Space
from sassy_ray.study.trial import Trial, check_name

if TYPE_CHECKING:
    from sassy_ray.methods.base import Method

MOST_TRIALS = 10_000

Models = Sequence[str | Architecture]
Complications = Sequence[str | Complication | Condition]


@dataclass(frozen=True)
class Grid:
    """Every model is trained under every complication with every seed. The defaults are the paper's."""

    models: Models = tuple(model.name for model in PAPER_MODELS)
    complications: Complications = tuple(complication.name for complication in PAPER_COMPLICATIONS)
    seeds: Sequence[int] | None = None  # None takes the preset's
    methods: "Sequence[str | Method]" = (PLAIN,)  # crossed with the models that name none
    space: Space | None = field(
        default=None, compare=False
    )  # for --search, over the models' and methods' own
    searcher: Any = field(default=None, compare=False)  # one of Tune's, in place of random draws


class Axes(NamedTuple):
    """A grid with every name looked up and checked."""

    models: dict[str, Architecture]  # by the name of the row
    methods: "dict[str, Method]"  # likewise
    conditions: dict[str, Condition]
    seeds: list[int]

    @property
    def trials(self) -> list[Trial]:
        return [Trial(*cell) for cell in product(self.models, self.conditions, self.seeds)]


def resolve(
    grid: Grid,
    models: Models | None,
    complications: Complications | None,
    seeds: Sequence[int],
    methods: "Sequence[str | Method] | None" = None,
) -> Axes:
    """Look names up among the built-in parts and the grid's own. `models` and `complications` override it."""
    models = grid.models if models is None else models
    complications = grid.complications if complications is None else complications
    methods = grid.methods if methods is None else methods
    for axis, values in (
        ("models", models),
        ("complications", complications),
        ("seeds", seeds),
        ("methods", methods),
    ):
        is_list = isinstance(values, Collection) and not isinstance(values, str)
        if not (size := is_list and len(list(islice(values, MOST_TRIALS + 1)))):
            raise InputError(f"{axis} must be a list of at least one, not {values!r}.")
        if size > MOST_TRIALS:
            raise InputError(
                f"the grid has more {axis} than the limit of {MOST_TRIALS:,} trials. Split it up."
            )
    if (size := len(models) * len(methods) * len(complications) * len(seeds)) > MOST_TRIALS:
        raise InputError(f"the grid has {size:,} trials and the limit is {MOST_TRIALS:,}. Split it up.")
    for seed in seeds:
        if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
            raise InputError(f"--seeds takes whole numbers from 0 to 2^63 - 1, not {seed!r}.")

    own_models = [model for model in (*grid.models, *models) if not isinstance(model, str)]
    own_conditions = [c for c in (*grid.complications, *complications) if not isinstance(c, str)]
    own_complications = [part.complication for c in own_conditions for part in as_condition(c).parts]
    for model in own_models:
        if not isinstance(model, Architecture):
            raise InputError(f"a model must be a name or an Architecture, not {model!r}.")
    known_models = _by_name("model", [*BUILT_IN_MODELS.values(), *own_models])
    known_complications = _by_name(
        "complication", [*PAPER_COMPLICATIONS, *own_complications]
    )  # one of the user's hides a later built-in one

    own = [as_method(each, {}) for each in (*grid.methods, *methods) if not isinstance(each, str)]
    own_methods = {bare_name(each): each for each in reversed(own) if not is_built_in(each)}
    crossed = [as_method(each, own_methods) for each in methods]
    architectures, used = dict[str, Architecture](), dict[str, "Method"]()
    for row in models:
        found, named = find_row(row if isinstance(row, str) else row.name, known_models)
        ways = [as_method(named, own_methods)] if named else crossed
        if found.goes_by_rules:
            if named not in ("", PLAIN):
                raise InputError(f"{row}: {found.name} takes no gradient step, and so no method.")
            ways = [import_module("sassy_ray.clevr.fitters").BY_MODEL[found.name]]
        for method in ways:
            name = found.name + f"+{full_name(method)}" * (
                full_name(method) != PLAIN or not is_built_in(method)
            )
            check_name("model", name)
            before = used.setdefault(name, method)
            if architectures.setdefault(name, found) is not found or type(before) is not type(method):
                raise InputError(f"two different rows are named {name}. Rename a model or a method.")
    conditions = {c.name: c for c in (as_condition(given, known_complications) for given in complications)}
    alike: dict[object, str] = {}
    for name, condition in conditions.items():
        check_name("complication", name)
        if (first := alike.setdefault(condition.identity, name)) != name:
            raise InputError(f"{first} and {name} are the same complication. Name only one of them.")
    return Axes(architectures, used, conditions, list(dict.fromkeys(map(int, seeds))))


def find_row(name: str, known: Mapping[str, Architecture]) -> tuple[Architecture, str]:
    """The architecture of a row such as `concept_learner+jtt`, and any method that it names."""
    for model, _, method in (name, "", ""), name.rpartition("+"):
        if found := known.get(model) or built_in(model):
            return found, method
    raise unknown("model", name, [*known, *RULE_MODELS, "timm/NAME", "frozen:timm/NAME"])


def _by_name(kind: str, parts: Sequence) -> dict:
    distinct = {id(part): part for part in parts}.values()
    # Names become folders, and some file systems ignore case.
    for name, count in Counter(part.name.casefold() for part in distinct).items():
        if count > 1:
            raise InputError(f"two different {kind}s are named {name}, counting built-in ones. Rename one.")
    return {part.name: part for part in distinct}
