"""What a run stores of a search for slices, and the limits on that."""

from typing import TypedDict

FEWEST_TO_CONFIRM = 5  # test units in a slice, and in the rest of its class
PICTURES = 4  # of a slice, and as many of the rest of its class
MOST_PICTURED = 10  # slices


class Pictured(TypedDict):
    """A test image that the report shows."""

    image: str
    right: float  # the share of the seeds that got it right


class WeakSlice(TypedDict):
    """A confirmed slice, as measured on test."""

    label: int
    description: str
    group_column: str  # the column that describes it, if --group could take that
    images: list[str]
    units: int
    accuracy: float
    low: float  # of its 95% interval
    high: float
    other_images: int  # in the rest of its class
    other_accuracy: float
    taken_for: int  # the class of most of its wrong answers
    examples: list[Pictured]  # their pictures come slice by slice, and before the ordinary ones
    ordinary: list[Pictured]


class WeakSlices(TypedDict):
    """What a search found."""

    slices: list[WeakSlice]  # worst first
    tested: int  # candidates that were tested
    seeds: list[int]  # whose answers are averaged
    selection: str  # the rule that picked their epochs
    columns: list[str]  # that were searched
    has_facts: bool  # whether the table's columns and the files' sizes were at hand
    is_guesswork: bool  # whether the search was skipped, because nothing was learned
    made_from: str  # a digest of the trials and the facts, to tell when it is outdated
    data_path: str  # for the command that mends a column's slice. Empty if there is none.
