"""Things that are looked up by name: models, methods, metrics, presets and the like."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from sassy_ray.common.errors import unknown

Thing = TypeVar("Thing")

# Functions that import the parts of a report. Those need pandas, so they wait until a report needs them.
REPORT_PLUGINS: list[Callable[[], None]] = []


class Registry(Mapping[str, Thing]):
    """All the things of one kind, by name, in the order that they were registered.

    `loaders` is a list of functions that register more. Each is called once, before the next look-up.
    """

    def __init__(self, kind: str, loaders: list[Callable[[], None]] | None = None) -> None:
        self.kind = kind
        self._reserved: set[str] = set()
        self._things: dict[str, Thing] = {}
        self._loaders = [] if loaders is None else loaders

    def register(self, name: str, thing: Thing, *, reserved: bool = False) -> Thing:
        """Add a thing and return it. A grid's own part may hide it, unless its name is `reserved`."""
        if name in self._things:
            raise ValueError(f"a {self.kind} named {name} is already registered")
        self._things[name] = thing
        if reserved:
            self._reserved.add(name)
        return thing

    def unregister(self, name: str) -> None:
        """Take a thing out again, as a test does with one that it has added."""
        del self._things[name]
        self._reserved.discard(name)

    def reserved(self) -> list[Thing]:
        """Return the things whose names no grid's own part may take."""
        return [self[name] for name in self._reserved]

    def find(self, name: str, also: Iterable[str] = ()) -> Thing:
        """Return the thing of that name, or refuse with the choices, to which `also` adds."""
        if name not in self:
            raise unknown(self.kind, name, [*self, *also])
        return self[name]

    def __getitem__(self, name: str) -> Thing:
        return self._loaded()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaded())

    def __len__(self) -> int:
        return len(self._loaded())

    def _loaded(self) -> dict[str, Thing]:
        while self._loaders:
            load = self._loaders.pop(0)
            load()
        return self._things
