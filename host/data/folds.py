"""The folds of a nested cross-validation. See docs/guide/2-training.md.

Each class is dealt to the folds by the largest unit of which it has two: groups, then files, then stretches, then time.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from drivewatch.codegen.errors import InputError
from drivewatch.host.data.audit import audit
from drivewatch.host.data.cases import case_indices, describe_cases, simulator_of
from drivewatch.host.data.dataset import Dataset, Recording, captured, data_folder, recordings, simulated
from drivewatch.host.data.labels import Labelled, read_labelled
from drivewatch.host.data.split import (
    Split,
    class_names,
    classes_of,
    describe_split,
    for_classes,
    group_of,
    groups_text,
    lot_of,
    named_split,
    streams_between,
    unit_keys,
    units_of,
)
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.data import PARTS

RECORDS_A_PIECE, LEAST_PIECES = 4, 3
"""A recording is cut in time into pieces of this many records, if that leaves one to test, choose and train on."""


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    recordings: list[Recording]


@dataclass(frozen=True)
class Round:
    """One monitor: it is chosen by leaving out each of `folds`, trained on `training`, and scored on `test`."""

    training: list[Recording]
    folds: list[Fold]
    """They divide `training`, but for the gaps that keep them apart."""
    test: Fold | None = None


@dataclass(frozen=True)
class Nesting:
    scored: list[Round]
    shipped: Round
    """It has all the data, unless the data has a test part of its own. It is then the only round that is scored."""
    source: dict[str, Any]
    """The data's origin, split and account, as `load_parts` gives them."""


@dataclass(frozen=True)
class Piece:
    recording: Labelled
    start: int
    stop: int


def load_folds(recipe: Recipe, folder: Path | None = None) -> Nesting:
    if not (folder := data_folder(recipe, folder)):
        return _of_simulator(recipe)
    labelled = read_labelled(recipe, folder)
    split, dealer = named_split(recipe, labelled), _Dealer(recipe, folder)
    test = split.whole("test")
    pieces = [Piece(each, 0, each.samples) for each in split.parts if each not in test]
    split = Split(
        {each: {"test" if each in test else "train"} for each in labelled if each in split.parts}, split.methods
    )
    account = audit(recipe, folder, labelled, split)
    if missing := {(head, at) for head, count in enumerate(recipe.classes) for at in range(count)} - _classes(pieces):
        raise InputError(f"too little data: no recording of {class_names(recipe, missing)} is left to train on")
    hands, how = dealer.deal(pieces)
    hands.sort(key=lambda hand: dealer.fold(hand).name)
    method = f"{len(hands)} folds, of {how}"
    if test:
        held_out = dealer.fold(frozenset(Piece(each, 0, each.samples) for each in test))
        scored = [shipped := dealer.round(hands, held_out)]
        method = f"Test: {', and '.join(split.methods['test'])}. The choice is made on the rest, in {method}."
    else:
        scored = [dealer.round(hands[:at] + hands[at + 1 :], dealer.fold(hand)) for at, hand in enumerate(hands)]
        shipped = dealer.round(hands)
        method = f"Cross-validation in {method}. The monitor is then trained on all of them."
    described = describe_split(recipe, labelled, split, method)
    for listed, each in zip(described["recordings"], split.parts, strict=True):
        listed["classes"] = each.classes
        listed["folds"] = [at for at, hand in enumerate(hands, 1) if any(piece.recording is each for piece in hand)]
    return Nesting(scored, shipped, {"data": "captures", "split": described, "account": account})


def joined(parts: Sequence[Dataset]) -> Dataset:
    references = [each.references for each in parts if each.references is not None]
    return Dataset(
        np.concatenate([each.values for each in parts]),
        np.concatenate(references) if references else None,
        np.concatenate([each.reasons for each in parts]),
        np.concatenate([each.classes for each in parts]),
        machines=[machine for each in parts for machine in each.machines],
    )


def _of_simulator(recipe: Recipe) -> Nesting:
    """A simulator keeps its test part, as more cases cost nothing but time."""
    assert recipe.choice
    simulator, units = simulator_of(recipe), defaultdict(list)
    for part in PARTS[:2]:
        for index, load in zip(case_indices(recipe, part), simulated(recipe, part), strict=True):
            units[simulator.group(index) or index].append(load())
    count, each = min(recipe.choice.folds, len(units)), list(units.values())
    folds = [Fold(str(at + 1), list(chain(*each[at::count]))) for at in range(count)]
    only = Round(list(chain(*each)), folds, Fold("test", list(recordings(recipe, "test"))))
    method = f"{describe_cases(recipe)} The choice is made on all but the test, in {count} folds."
    return Nesting([only], only, {"data": "simulated", "split": {"method": method}})


class _Dealer:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        assert recipe.choice
        self._recipe, self._folder, self._most = recipe, folder, recipe.choice.folds
        self._record = recipe.acquisition.design(recipe.sensor).record_samples
        self._gap = recipe.data.gap_records * self._record
        # A fold is the same object in each round that has it, so that the rounds can share their trials.
        self.fold: Callable[[frozenset[Piece]], Fold] = cache(self._fold)

    def round(self, hands: Sequence[frozenset[Piece]], test: Fold | None = None) -> Round:
        """The hands are dealt again if leaving one out would leave out a whole class."""
        pieces = self._merged(chain(*hands))
        if test and min(Counter(one for hand in hands for one in _classes(hand)).values()) < 2:
            hands = self.deal(pieces, insist=False)[0]
        return Round(self._recordings(pieces), list(map(self.fold, hands)), test)

    def deal(self, pieces: Sequence[Piece], insist: bool = True) -> tuple[list[frozenset[Piece]], str]:
        """The pieces of each fold, and the method in words. `insist` holds the first deal to `data.split_by`."""
        data, every = self._recipe.data, _classes(pieces)
        hands: list[list[Piece]] = []
        methods, waiting = [], list(pieces)
        for level, key in unit_keys(data).items():
            units = _dealable(waiting, key)
            if dealt := set(chain(*units)):
                count = max(Counter(one for unit in units for one in _classes(unit)).values())
                hands = hands or [[] for _ in range(min(count, self._most))]
                _spread(units, hands)
                waiting = [piece for piece in waiting if piece not in dealt]
                unit = f"whole values of {data.group_by}" if level == "group" else "whole recordings"
                methods.append(unit + for_classes(self._recipe, _classes(dealt), every))
            if insist and data.split_by == level and waiting:
                lacking = class_names(self._recipe, _classes(waiting))
                raise InputError(f"{lacking} has no {level} to spare for a fold; add one, or leave out split_by")
        if waiting:
            hands = hands or [[] for _ in range(self._most)]
            for piece in waiting:
                for at, cut in self._cut(piece, len(hands)):
                    hands[at].append(cut)
            gap = f"with gaps of {data.gap_records} record(s)" if self._gap else "with no gap"
            methods.append(
                f"pieces in time of each recording{for_classes(self._recipe, _classes(waiting), every)}, {gap}"
            )
        if len(hands := [hand for hand in hands if hand]) < 2:
            raise InputError("too little data: the recordings are too few and too short for two folds; add more")
        return list(map(frozenset, hands)), ", and of ".join(dict.fromkeys(methods))

    def _cut(self, piece: Piece, folds: int) -> Iterator[tuple[int, Piece]]:
        """Each part of the piece with its fold. Each holds at least one record."""
        span = piece.stop - piece.start + self._gap
        wanted = max(span // (RECORDS_A_PIECE * self._record + self._gap), LEAST_PIECES)
        count = max(min(wanted, folds, span // (self._record + self._gap)), 1)
        for at, (start, stop) in enumerate(pairwise(piece.start + span * edge // count for edge in range(count + 1))):
            yield at * folds // count, Piece(piece.recording, start, stop - self._gap)

    def _merged(self, pieces: Iterable[Piece]) -> list[Piece]:
        """In a fixed order. Neighbours become one piece, and so get back the gap between them."""
        merged: list[Piece] = []
        for piece in sorted(
            pieces, key=lambda each: (lot_of(self._recipe, each.recording), each.recording.name, each.start)
        ):
            if merged and merged[-1].recording is piece.recording and merged[-1].stop + self._gap == piece.start:
                piece = replace(merged.pop(), stop=piece.stop)
            merged.append(piece)
        return merged

    def _recordings(self, pieces: Iterable[Piece]) -> list[Recording]:
        cut = (
            replace(each.recording, streams=streams_between(each.recording, each.start, each.stop)) for each in pieces
        )
        return list(captured(self._recipe, None, self._folder, dict.fromkeys(cut, ())))

    def _fold(self, hand: frozenset[Piece]) -> Fold:
        data, pieces = self._recipe.data, self._merged(hand)
        whole = [piece.recording for piece in pieces if piece.stop - piece.start == piece.recording.samples]
        grouped = [each for each in whole if group_of(data, each.conditions) and "group" in unit_keys(data)]
        return Fold(groups_text(data, grouped).removeprefix("all of ") if grouped else "", self._recordings(pieces))


def _dealable(pieces: Sequence[Piece], key: Callable[[Labelled], str]) -> list[list[Piece]]:
    """The units that `key` makes, without the classes that would lie in one unit only or that it cannot place."""
    own = defaultdict(list)
    for piece in pieces:
        own[piece.recording].append(piece)
    lacking = classes_of(each for each in own if not key(each))
    while True:
        units = units_of([each for each in own if not classes_of([each]) & lacking], key)
        spread = Counter(one for unit in units for one in classes_of(unit))
        if not (lone := {one for one, count in spread.items() if count < 2}):
            return [[piece for each in unit for piece in own[each]] for unit in units]
        lacking |= lone


def _spread(units: Sequence[list[Piece]], hands: list[list[Piece]]) -> None:
    """Each unit goes to the fold that has least of its classes. Units of rare classes go first."""
    totals = Counter(one for unit in units for one in _classes(unit))
    held = [Counter(_classes(hand)) for hand in hands]
    for unit in sorted(units, key=lambda unit: min(totals[one] for one in _classes(unit))):
        classes = _classes(unit)
        crowding = [sum(counts[one] / totals[one] for one in classes) for counts in held]
        at = int(np.lexsort((list(map(len, hands)), crowding))[0])
        hands[at] += unit
        held[at].update(classes)


def _classes(pieces: Iterable[Piece]) -> set[tuple[int, int]]:
    return classes_of(piece.recording for piece in pieces)
