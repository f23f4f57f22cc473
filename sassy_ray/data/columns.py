"""The options that say how a table is read."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, StringConstraints

from sassy_ray.common.options import checked, option, options_of

NO_GROUP = "none"  # as --group, for no groups
NO_SUBJECT = "none"  # as --subject, for no subjects
NO_SPLIT = "none"  # as --split-column, for no splits from any column or list
FROM_FOLDERS = "folders"  # as --label, for the class folders of a table's images
UNKNOWN_GROUP = "group unknown"  # of every train image, where only val and test have groups

SplitValue = Annotated[str, StringConstraints(pattern="=(train|val|test|dropped)$")]


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


@checked
class Columns:
    """Columns of a table, where their names do not tell."""

    label: str | None = option(
        None,
        "the class; or A+B+C for a 0/1 column for each class; or folder1, folder2... for a level of folders",
        metavar="COLUMN",
        must_be="a column's name",
        min_length=1,
    )
    group: Annotated[list[str], BeforeValidator(_as_list)] = option(
        [],
        f"a group is a class crossed with these; {NO_GROUP} for no groups",
        metavar="COLUMN",
        must_be="a list of columns' names",
    )
    true_label: str | None = option(
        None,
        "to score an audit by, never to train on",
        metavar="COLUMN",
        must_be="a column's name",
        min_length=1,
    )
    image_column: str | None = option(None, "the image's file", metavar="COLUMN", must_be="a column's name")
    subject: Annotated[list[str], BeforeValidator(_as_list)] = option(
        [],
        f"images that share a value stay in one split (default: such as patient_id); {NO_SUBJECT} for none",
        metavar="COLUMN",
        must_be="a list of columns' names",
    )
    finding: str | None = option(
        None,
        "where a label lists several, the classes are with this one and without it",
        metavar="NAME",
        must_be="a finding's name",
        min_length=1,
    )
    split_column: str | None = option(
        None,
        f"the split; {NO_SPLIT} to take splits from no column or list",
        metavar="COLUMN",
        must_be="a column's name",
        min_length=1,
    )
    split_values: Annotated[list[SplitValue], BeforeValidator(_as_list)] = option(
        [],
        "what its values, or tables' names, stand for, as in 0=test 1=val other=train empty=dropped",
        metavar="VALUE=SPLIT",
        must_be="a list of VALUE=SPLIT, where SPLIT is train, val, test or dropped",
    )
    table: Annotated[list[str], BeforeValidator(_as_list)] = option(
        [], "of several tables, sheets or lists, those to read", metavar="NAME", must_be="a list of names"
    )
    image_folder: str | None = option(
        None, "where the images are, from the table's folder", metavar="PATH", must_be="a path", min_length=1
    )
    cells: Literal["auto", "text", "numbers", "loose"] = option(
        "auto",
        "text keeps labels and groups as written, numbers reads 1 and 1.0 as one, loose also Dog and dog",
    )
    skip_incomplete: bool = option(False, "leave out the rows that have no label or no file")

    @property
    def has_subjects(self) -> bool:
        """Whether any column tells which images show one subject."""
        return self.subject not in ([], [NO_SUBJECT])

    @property
    def names_any(self) -> bool:
        """Whether it names a column, and so needs a table."""
        naming = replace(self, cells="auto", skip_incomplete=False)
        if self.split_column == NO_SPLIT:
            naming = replace(naming, split_column=None)
        return naming not in (Columns(), Columns(subject=[NO_SUBJECT]))

    @property
    def has_groups(self) -> bool:
        """Whether any column divides the classes into groups."""
        return self.group not in ([], [NO_GROUP])

    def __str__(self) -> str:
        text = f"labels from {self.label or 'folders'}"
        if self.finding:
            text += f", with {self.finding} or without"
        if self.has_groups:
            text += f", groups by {' and '.join(self.group)}"
        if self.has_subjects:
            text += f", subjects by {' and '.join(self.subject)}"
        if self.true_label:
            text += f", true labels from {self.true_label}"
        return text


READING_OPTIONS = [name for name in options_of(Columns) if name != "true_label"]  # which only audits use
