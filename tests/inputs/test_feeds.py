"""What the feeds of images and of true tables give."""

import pytest
import torch
from planning import CPU
from small_study import colours

from sassy_ray.clevr.inputs.scene_graphs import TrueTables
from sassy_ray.inputs.pixels import ResidentImages, StoredImages


@pytest.mark.parametrize("complication", ["confounder", "noise@0.5+small@2/3"])
def test_the_gpus_image_feed_gives_what_the_cpus_does(planned, complication):
    spec = planned(models=[colours], complications=[complication]).spec
    resident = ResidentImages(spec, "train", CPU)
    mapped = StoredImages(spec, "train", CPU)
    indices = torch.randperm(len(mapped))
    assert torch.equal(resident.inputs(indices), mapped.inputs(indices))


def test_true_tables_are_shuffled_anew_in_each_epoch(planned):
    spec = planned(models=["oracle_concept_learner"], complications=["small"]).spec
    feed = TrueTables(spec, "train", CPU)
    seen = []
    true = spec.dataset.split("train").tables[spec.chosen("train").rows]
    for epoch in range(2):
        feed.start_epoch(epoch)
        seen.append(feed.inputs(torch.arange(len(true))).tolist())
        assert [sorted(table) for table in seen[-1]] == [sorted(table) for table in true.tolist()]
    assert seen[0] != seen[1]


@pytest.mark.parametrize("model", [colours, "concept_learner", "oracle_concept_learner"])
@pytest.mark.parametrize("split", ["train", "test"])
def test_a_batch_tells_each_images_row_label_and_group(planned, model, split):
    spec = planned(models=[model], complications=["small@2/3"]).spec
    chosen = spec.chosen(split)
    stored = spec.dataset.split(split)
    indices = torch.randperm(len(chosen))[:8]
    batch = spec.input.feed(spec, split, CPU)[indices]
    assert len(batch.inputs) == 8
    assert batch.rows.tolist() == chosen.rows[indices].tolist()
    assert batch.labels.tolist() == chosen.labels[indices].tolist()
    assert (batch.groups // 3 == batch.labels).all()
    states = [{1: 0, 0: 1, -1: 2}[holds] for holds in stored.confounder_holds[batch.rows]]
    assert (batch.groups % 3).tolist() == states


def test_groups_tell_nothing_of_which_labels_are_wrong(planned):
    spec = planned(models=[colours], complications=["mislabel"]).spec
    feed = StoredImages(spec, "train", CPU)
    assert feed.labels.tolist() == spec.chosen("train").labels.tolist() != feed.chosen.true_labels.tolist()
    assert (feed.groups == 3 * feed.labels + 2).all()
