"""Tells which split a folder is named for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

SPLITS = ("train", "val", "test")
# The words that name each split.
SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
# The split that each word stands for. A folder named "dev" is the validation set only if there is no other.
SPLIT_WORDS = {word: split for split, words in SPELLINGS.items() for word in words} | {"dev": "val"}
# Words that name a split only where no folder has a plainer name for it.
STAND_INS = {"dev": "val", "validate": "val", "crossval": "val", "trainval": "train", "tests": "test"}
# Words for the test split, or for val where test has a folder of its own.
HELD_OUT_WORDS = ("eval", "evaluation", "holdout", "heldout")
HELD_OUT = "held out"

_FILLER = "dataset|data|sets?|images?|imgs?|photos?|pics?|pictures?|files?|samples?|split|dir|folder|seg"
_MEANINGS = SPLIT_WORDS | STAND_INS | dict.fromkeys(HELD_OUT_WORDS, HELD_OUT)
_WITH_FILLERS = re.compile(f"(?:{_FILLER})*({'|'.join(_MEANINGS)})(?:{_FILLER})*")


class Plainness(IntEnum):
    """How plainly a name says its split. Of two names for one split, the plainer wins."""

    EXACT = 0  # train
    WITH_FILLERS = 1  # training_set, TrainImages, train2017
    STAND_IN = 2  # dev, eval
    WITH_OTHER_WORDS = 3  # cars_train, but also bullet_train


class SplitName(NamedTuple):
    split: str  # or HELD_OUT
    plainness: Plainness
    other_words: tuple[str, ...]


def split_of_folder(name: str) -> str | None:
    """Return the split that a folder's name says by itself, as `train_images` does."""
    parsed = parse_split_name(name)
    if parsed is None or parsed.plainness == Plainness.WITH_OTHER_WORDS:
        return None
    return "test" if parsed.split == HELD_OUT else parsed.split


def splits_among(names: Iterable[str]) -> dict[str, list[str]]:
    """Return the names that fit each split best, of folders that lie side by side. Several are a tie."""
    parsed = {name: each for name in names if (each := parse_split_name(name))}
    splits_by_words = defaultdict(set)
    for each in parsed.values():
        splits_by_words[each.other_words].add(each.split)

    fitting: dict[str, list[str]] = defaultdict(list)
    for name, each in parsed.items():
        # Other words must be shared, as by cars_train and cars_test. Else the name is a class's.
        if not each.other_words or len(splits_by_words[each.other_words]) > 1:
            fitting[each.split].append(name)
    if held_out := fitting.pop(HELD_OUT, None):
        fitting.setdefault("val" if "test" in fitting else "test", held_out)

    best = {}
    for split in SPLITS:
        if split in fitting:
            plainest = min(parsed[name].plainness for name in fitting[split])
            best[split] = [name for name in fitting[split] if parsed[name].plainness == plainest]
    return best


@lru_cache(maxsize=1024)  # the folders of every image are asked about
def parse_split_name(name: str) -> SplitName | None:
    """Take apart a name that has the word for one split in it. Return None for any other."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    joined = re.sub(r"(train)\W?_?(val)(?:id|idation)?\b|(hold|held)[\W_](out)", r"\1\2\3\4", spaced)
    split_words = []
    other_words = []
    for word in re.findall(r"[^\W\d_]+", joined):
        if match := _WITH_FILLERS.fullmatch(word):
            split_words.append(match[1])
        elif not re.fullmatch(f"(?:{_FILLER})+", word):
            other_words.append(word)
    if len(split_words) != 1:
        return None

    word = split_words[0]
    if other_words:
        plainness = Plainness.WITH_OTHER_WORDS
    elif word in STAND_INS or word in HELD_OUT_WORDS:
        plainness = Plainness.STAND_IN
    elif name.lower() == word:
        plainness = Plainness.EXACT
    else:
        plainness = Plainness.WITH_FILLERS
    return SplitName(_MEANINGS[word], plainness, tuple(other_words))
