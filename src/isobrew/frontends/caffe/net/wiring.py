"""Caffe's rules for which layers a net has, and for the Split layers between a blob and its readers."""

import copy
from collections import Counter
from typing import NamedTuple

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition


class Entry(NamedTuple):
    spec: Message
    where: str  # the file, line and layer, for messages


def _meets(state: Message, rule: Message) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and not set(rule.not_stage) & set(state.stage)
    )


def select_layers(definition: Definition, state: Message) -> list[Entry]:
    entries = []
    for index, spec in enumerate(definition.net.layer):
        where = definition.where(index)
        if spec.include and spec.exclude:
            raise ModelError(f"{where}: give either include or exclude rules, not both")
        included = not spec.include or any(_meets(state, rule) for rule in spec.include)
        if included and not any(_meets(state, rule) for rule in spec.exclude):
            entries.append(Entry(copy.deepcopy(spec), where))
    return entries


def insert_splits(entries: list[Entry]) -> list[Entry]:
    """Gives each reader of a blob its own name for it. A loss weight counts as a reader."""
    latest: dict[str, tuple[int, int]] = {}  # blob -> (layer, top)
    sources: list[list[tuple[int, int]]] = []
    readers: Counter[tuple[int, int]] = Counter()
    for index, (spec, where) in enumerate(entries):
        for name in spec.bottom:
            if name not in latest:
                raise ModelError(f'{where}: its bottom "{name}" is not a top of any earlier layer in this phase')
        sources.append([latest[name] for name in spec.bottom])
        readers.update(sources[-1])
        latest.update({name: (index, top) for top, name in enumerate(spec.top)})
        readers.update((index, top) for top, weight in enumerate(spec.loss_weight[: len(spec.top)]) if weight)

    wired = []
    unclaimed: dict[tuple[int, int], list[str]] = {}
    for index, (spec, where) in enumerate(entries):
        for bottom, source in enumerate(sources[index]):
            if source in unclaimed:
                spec.bottom[bottom] = unclaimed[source].pop(0)
        wired.append(Entry(spec, where))
        for top, blob in enumerate(spec.top):
            if (count := readers[index, top]) < 2:
                continue
            name = f"{blob}_{spec.name}_{top}_split"
            split = pb.LayerParameter(name=name, type="Split", bottom=[blob], top=[f"{name}_{k}" for k in range(count)])
            unclaimed[index, top] = list(split.top)
            if top < len(spec.loss_weight) and spec.loss_weight[top]:
                split.loss_weight.extend([spec.loss_weight[top]] + [0] * (count - 1))
                spec.loss_weight[top] = 0
                del unclaimed[index, top][0]
            wired.append(Entry(split, where))
    return wired
