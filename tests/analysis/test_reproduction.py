"""The published figures must come out of the stored Parquet files."""

from pathlib import Path

import pandas as pd

from sassy_ray.analysis import paper
from sassy_ray.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_shows_what_the_stored_run_gives(tmp_path):
    assert main(["report", str(DOCS / "reproduction" / "slots"), "--out", str(tmp_path)]) == 0
    page = (DOCS / "reproduction.md").read_text(encoding="utf-8")
    rows = pd.read_csv(tmp_path / "tables" / "table3.csv", dtype=str).dropna(subset="test_acc_mean")
    assert len(rows)
    for row in rows.to_dict("records"):
        quoted = paper.TABLE3[row["model"], row["complication"]]
        cells = [
            f"`{row['complication']}`",
            *(row[name] for name in quoted),
            row["n"],
            *map(str, quoted.values()),
        ]
        assert f"| {' | '.join(cells)} |" in page
