"""Lists a dataset that tables describe: each row's image, split, label, group and subject, in that order."""

from collections.abc import Mapping
from dataclasses import replace

from sassy_ray.data.columns import NO_SPLIT, Columns
from sassy_ray.data.files import Tree
from sassy_ray.data.listing import Listing
from sassy_ray.data.splits import Splitting
from sassy_ray.data.tables.choice import choose_tables
from sassy_ray.data.tables.grouping import add_groups
from sassy_ray.data.tables.labelling import add_labels
from sassy_ray.data.tables.lending import Lenders
from sassy_ray.data.tables.listing import make_listing, with_account
from sassy_ray.data.tables.placing import place_tables, refuse_unread_splits, with_split_column
from sassy_ray.data.tables.split_columns import OTHER
from sassy_ray.data.tables.subject_notes import Subjects


def list_tables(
    tree: Tree, tables: Mapping[str, str | None], given: Columns, splitting: Splitting, is_named: bool = False
) -> Listing | None:
    """Read those of the tables that list images, or return None if none does.

    `tables` has each table's path, with the split that its name or folder gives. `is_named` says that --data
    named the only one.
    """
    if splitting.is_unsplit and not given.split_values:  # any word will do for a split
        given = replace(given, split_values=[f"{OTHER}=train"])
    choice = choose_tables(tree, tables, given, is_named, needs_train=not splitting.is_unsplit)
    if not choice.chosen:
        return None
    lenders = Lenders(choice, given)
    all_parts = place_tables(choice.chosen, given, lenders)
    columns = replace(given, image_column=choice.chosen[0].image_column)
    columns = add_labels([part for part in all_parts if not part.left_out], columns)

    parts = [part for part in all_parts if not part.left_out]
    columns = add_groups(parts, columns, splitting.keeps_groups)
    if given.split_column != NO_SPLIT:
        columns = with_split_column(columns, all_parts, lenders)
        if not splitting.replaces_given:
            refuse_unread_splits(parts, columns, lenders)

    subjects = Subjects({part.table.title: part.cells for part in parts}, columns)
    listing = replace(
        make_listing(parts, subjects.names(), columns, needs_train=not splitting.is_unsplit),
        notes=[note for part in all_parts for note in part.notes] + subjects.notes(given),
        lacks_subjects=bool(subjects.lacking()),
    )
    return with_account(listing, tree, choice, all_parts, lenders)
