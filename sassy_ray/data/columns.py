"""The options that name a table's columns."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from sassy_ray.common.options import checked, option

NO_GROUP = "none"  # as --group, for no groups
NO_SUBJECT = "none"  # as --subject, for no subjects


def _as_list(names: Any) -> Any:
    return [names] if isinstance(names, str) else names


@checked
class Columns:
    """Columns of a table, where their names do not tell."""

    label: str | None = option(None, "the class", metavar="COLUMN", must_be="a column's name", min_length=1)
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

    @property
    def has_subjects(self) -> bool:
        """Whether any column tells which images show one subject."""
        return self.subject not in ([], [NO_SUBJECT])

    @property
    def names_any(self) -> bool:
        """Whether it names a column, and so needs a table."""
        return self not in (Columns(), Columns(subject=[NO_SUBJECT]))

    @property
    def has_groups(self) -> bool:
        """Whether any column divides the classes into groups."""
        return self.group not in ([], [NO_GROUP])

    def __str__(self) -> str:
        text = f"labels from {self.label or 'folders'}"
        if self.has_groups:
            text += f", groups by {' and '.join(self.group)}"
        if self.has_subjects:
            text += f", subjects by {' and '.join(self.subject)}"
        if self.true_label:
            text += f", true labels from {self.true_label}"
        return text
