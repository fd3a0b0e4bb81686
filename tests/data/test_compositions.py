"""Random compositions deliver what plain lists compute, on any ranks and after any resume."""

import json
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from raydali import data
from support.datasets import Loop, as_folder, as_parquet, as_tar, rows

FIELDS = ["image", "label", "score", "caption"]
RANKS = st.sampled_from([(1, 4), (2, 2), (3, 2), (2, 6), (1, 3)])


class Modelled(NamedTuple):
    """A dataset, and what it should hold: for each of its streams, a share and a list of samples."""

    dataset: data.Dataset
    streams: list
    length: int


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    lists = rows("photo", 23), rows("web", 37, "bd"), rows("tar", 19)
    photos, web = as_folder(root / "photos", lists[0]), as_parquet(root / "web", lists[1])
    named = data.concat([as_tar(root / "tar", lists[2]), photos]).select(range(19))  # It takes their classes.
    return list(zip((photos, web, named), lists, strict=True))


def plain(draw, stored, depth):
    """A dataset that is no mix, and its samples."""
    if not depth:
        return draw(st.sampled_from(stored))
    dataset, samples = plain(draw, stored, depth - 1)
    step = draw(st.sampled_from(["select", "expression", "booleans", "split", "rename", "fields", "concat"]))
    if step == "select":
        places = draw(st.lists(st.integers(0, len(samples) - 1), min_size=1, max_size=30))
        return dataset.select(places), [samples[place] for place in places]
    if step in ("expression", "booleans"):
        least = draw(st.sampled_from([sample["score"] for sample in samples]))
        kept = [sample["score"] >= least for sample in samples]
        dataset = dataset.filter(kept if step == "booleans" else pc.field("score") >= least)
        return dataset, [sample for sample, is_kept in zip(samples, kept, strict=True) if is_kept]
    if step == "split":
        assume(len({sample["caption"] for sample in samples}) > 15)
        part, rest = dataset.split(
            [0.5, 0.5], draw(st.integers(0, 3)), draw(st.sampled_from([None, "caption"]))
        )
        other_side = {*rest.column("caption")}
        return part, [sample for sample in samples if sample["caption"] not in other_side]
    if step == "rename":
        swap = {"score": "caption", "caption": "score"}
        return dataset.rename(**swap).select(range(len(samples))).rename(**swap), samples
    if step == "fields":
        samples = [{**sample, "score": place % 7} for place, sample in enumerate(samples)]
        return dataset.with_fields(score=[sample["score"] for sample in samples]), samples
    other, more = plain(draw, stored, draw(st.integers(0, depth - 1)))
    return data.concat([dataset, other]), samples + more


def composed(draw, stored, depth=2):
    kind = draw(st.sampled_from(["plain", "balanced", "mix"][: 2 + bool(depth)]))
    if kind == "mix":
        parts = [composed(draw, stored, depth - 1) for _ in range(2)]
        weights, length = [1, draw(st.sampled_from([0.25, 1, 2.5]))], draw(st.none() | st.integers(1, 70))
        streams = [
            (share * weight / sum(weights), samples)
            for part, weight in zip(parts, weights, strict=True)
            for share, samples in part.streams
        ]
        dataset = data.mix([part.dataset for part in parts], weights, length)
        return Modelled(dataset, streams, length or sum(part.length for part in parts))
    dataset, samples = plain(draw, stored, draw(st.integers(0, 3)))
    if kind == "plain":
        return Modelled(dataset, [(1, list(enumerate(samples)))], len(samples))
    scores = {sample["score"] for sample in samples}
    classes = [[it for it in enumerate(samples) if it[1]["score"] == score] for score in scores]
    return Modelled(dataset.balanced("score"), [(1 / len(scores), own) for own in classes], len(samples))


def run(dataset, reader, ranks, state=None):
    """The valid rows of all ranks in the order of their positions, and a state before each step."""
    (world_size, batch_size), steps = ranks, []
    for rank in range(world_size):
        with Loop(dataset, FIELDS, batch_size, reader, rank=rank, world_size=world_size, seed=5) as batches:
            batches.load_state_dict(state or batches.state_dict())
            states, own = [], []
            for _ in range(batches.epoch, 2):
                states.append(batches.state_dict())
                for batch in batches:
                    own.append(
                        [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
                    )
                    states.append(batches.state_dict())
                states.pop()
        steps.append(own)
    found = [row for step in zip(*steps, strict=True) for rows in zip(*step, strict=True) for row in rows]
    return [row for row in found if row["valid"]], states


@settings(max_examples=30)
@given(st.data())
def test_ranks_deliver_what_a_list_computes_and_resume_anywhere(stored, choices):
    draw = choices.draw
    dataset, streams, length = composed(draw, stored)
    reader = {"random_shuffle": draw(st.booleans())}
    if is_bucketed := draw(st.booleans()):
        reader |= {"bucket_by": "score", "bucket_size": 12}
    delivered, states = run(dataset, reader, draw(RANKS))
    assert len(delivered) == 2 * len(dataset) == 2 * length

    places, first = {}, 0  # A mix numbers its samples part after part.
    for number, (_, members) in enumerate(streams):
        if any(place + first in places for place, _ in members):
            first = len(places)
        places |= {first + place: (number, sample) for place, sample in members}
    for row in delivered:
        sample = places[row["index"]][1]
        assert [row[name] for name in FIELDS if name != "label"] == [
            sample[name] for name in FIELDS if name != "label"
        ]
        assert dataset.class_names[row["label"]] == sample["class"]

    owners = np.array([places[row["index"]][0] for row in delivered])
    ends = np.array([0, length, 2 * length]) if is_bucketed else np.arange(2 * length + 1)
    for number, (share, members) in enumerate(streams):
        assert np.ptp(np.append(0, (owners == number).cumsum())[ends] - share * ends) < 5
        for end in ends[:: 1 if is_bucketed else 7]:
            counts = Counter(
                row["index"] for row, it in zip(delivered[:end], owners, strict=False) if it == number
            )
            counted = [*counts.values(), *[0] * (len(members) - len(counts))]
            assert max(counted) - min(counted) <= 1
    if is_bucketed:
        scores = [row["score"] for row in delivered[:length]]
        spans = sorted((min(scores[at : at + 12]), max(scores[at : at + 12])) for at in range(0, length, 12))
        assert np.diff(np.ravel(spans)).min() >= 0
    elif len(streams) == 1 and not reader["random_shuffle"]:
        assert [row["index"] for row in delivered] == [*range(length)] * 2

    state = json.loads(json.dumps(draw(st.sampled_from(states))))
    rest = run(dataset, reader, draw(RANKS), state)[0]
    assert rest == delivered[state["epoch"] * length + state["delivered"] :]
