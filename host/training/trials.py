"""Tries the candidates of a recipe's [choice] in float, on folds of the training data alone, and ranks them."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

from drivewatch.codegen.errors import CheckError, InputError
from drivewatch.host.data.folds import Fold
from drivewatch.host.evaluation.sensitivity import KINDS
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Flags, Integers
from drivewatch.host.recipe import Recipe
from drivewatch.host.recipe.origin import shareable_path, shareable_text
from drivewatch.host.settings.plugin import Plugin
from drivewatch.host.training.checkpoints import Checkpoints
from drivewatch.host.training.classifier import parameters_of
from drivewatch.host.training.digest import digest
from drivewatch.host.training.features import Features
from drivewatch.host.training.fit import create_network, fit, predict, winners
from drivewatch.host.training.fold_features import FoldFeatures, Folds
from drivewatch.host.training.objective import accuracy_of, is_lopsided
from drivewatch.host.training.sensor_errors import with_copies
from drivewatch.host.training.staged import Records

LDA, NEIGHBOURS = "lda", "nearest neighbours"
"""The two quick classifiers that make the shortlist. Only the first can go to the target."""
HOPELESS = 0.25
"""Once a candidate is good enough, no network is tried on a front end whose quick classifiers are this far behind."""
STURDY = 0.03
"""A larger network displaces an equal one only if it is this much more accurate on varied records."""
MENDED = 0.75
"""Learning sensor errors may cost accuracy only if it mends this share of the wrong verdicts that they cause."""
Errors = tuple[str, ...]
"""Kinds of sensor error."""


@dataclass(frozen=True)
class Candidate:
    front_end: str
    network: str


class Trial(NamedTuple):
    accuracy: float
    given_up: bool = False
    """The accuracy is then that of the folds so far."""


@dataclass(frozen=True)
class Ranking:
    candidates: list[Candidate]
    """The winner first."""
    report: dict[str, Any]


class Trials:
    """Rounds that train on the same folds share the work: leaving out A and then B is leaving out B and then A."""

    def __init__(self, recipe: Recipe, checkpoints: Checkpoints) -> None:
        assert recipe.choice
        self.choice, self.front_ends, self.networks = recipe.choice, recipe.front_ends, networks_of(recipe)
        self.problems: dict[str, InputError | CheckError] = {}
        self.records, self._enough = Records(), 1 - recipe.choice.within
        self._checkpoints, self._features = checkpoints, FoldFeatures(self.front_ends, self.records)
        self._numbers: dict[Fold, int] = {}
        self._network = cache(self._trained)

    def recipe(self, candidate: Candidate) -> Recipe:
        return self.front_ends[candidate.front_end].model_copy(update={"network": self.networks[candidate.network]})

    def rank(self, folds: Sequence[Fold]) -> Ranking:
        """It stops at a candidate that is so good that no other could beat it by the margin."""
        screened, best = self._screened(folds)
        promising = _best_first(screened, self.choice.within) or list(self.front_ends)
        shortlist = {self.choice.name, *promising[: self.choice.shortlist]}
        if best >= self._enough:
            shortlist = {name for name in shortlist if screened.get(name, 1) > best - HOPELESS}
        tried: dict[Candidate, Trial] = {}
        for candidate in (Candidate(*each) for each in product(self.front_ends, self.networks) if each[0] in shortlist):
            tried[candidate] = self._trial(candidate, folds, min(best, self._enough) - self.choice.within)
            if tried[candidate].accuracy >= self._enough:
                break
            best = max(best, tried[candidate].accuracy)
        if not any(each.accuracy for each in tried.values()) and self.problems:
            raise next(iter(self.problems.values()))
        ranked = _best_first({candidate: trial.accuracy for candidate, trial in tried.items()}, self.choice.within)
        varied = self._under_variation(ranked[0], folds, tried)
        failed = {name: shareable_text(str(error)) for name, error in self.problems.items()}
        listed = [vars(each) | trial._asdict() | {"varied": varied.get(each)} for each, trial in tried.items()]
        ranked = list(dict.fromkeys([*_best_first(varied, STURDY)[:1], *ranked]))
        return Ranking(ranked, {"front_ends": screened, "candidates": listed, "failed": failed})

    def rehearsals(self, front_end: str, folds: Sequence[Fold]) -> list[tuple[Features, Features]]:
        """For each fold, the features of the others and its own, from a front end that was fitted to the others."""
        return [
            (self._features.training(front_end, rest), self._features.held_out(front_end, rest, fold, False))
            for fold, rest in _left_out(folds)
        ]

    def errors_to_learn(self, candidate: Candidate, folds: Sequence[Fold]) -> Errors:
        """All kinds, noise alone or none. Learning an error does harm where it looks just like another class."""
        for errors in (KINDS, ("noise",)) if self.choice.sensor_errors else ():
            accuracy = self._trial(candidate, folds).accuracy
            trial = self._trial(candidate, folds, accuracy - self.choice.within, learned=errors)
            if not trial.given_up:
                before, after = (self._wrong(candidate, folds, errors, learned) for learned in ((), errors))
                caused = before - self._wrong(candidate, folds, ("none",), ())
                cost = accuracy - trial.accuracy
                if after < before and (cost <= 0 or (cost <= self.choice.within and before - after > MENDED * caused)):
                    return errors
        return ()

    def _wrong(self, candidate: Candidate, folds: Sequence[Fold], errors: Errors, learned: Errors) -> float:
        """The share of the folds' copies with these errors that get a wrong verdict."""

        def share() -> float:
            wrong = []
            for (fold, rest), kind in product(_left_out(folds), errors):
                copies = self._features.with_error(candidate.front_end, rest, fold, kind)
                said = self._said(candidate, rest, learned, copies.images)
                wrong.append((said != copies.classes) & (copies.reasons == Reason.NONE)[:, None])
            return float(np.concatenate(wrong).mean())

        return self._checkpoints.once(digest(candidate, self._numbered(folds), errors, learned), share)

    def _numbered(self, folds: Sequence[Fold]) -> list[int]:
        return [self._numbers.setdefault(fold, len(self._numbers)) for fold in folds]

    def _screened(self, folds: Sequence[Fold]) -> tuple[dict[str, float], float]:
        """Each front end's accuracy with the better quick classifier, and the best that a network has had so far.

        Where one is nearly good enough, the networks are tried on it at once, as that may save rating the others.
        """
        screened, best = dict[str, float](), 0.0
        for name in self.front_ends if len(self.front_ends) > self.choice.shortlist else ():
            linear, near = (self._trial(Candidate(name, each), folds).accuracy for each in (LDA, NEIGHBOURS))
            screened[name], best = max(linear, near), max(best, linear)
            for network in self.networks if screened[name] >= self._enough - self.choice.within else ():
                if (accuracy := self._trial(Candidate(name, network), folds, self._enough).accuracy) >= self._enough:
                    return screened, accuracy
        return screened, best

    def _under_variation(
        self, leader: Candidate, folds: Sequence[Fold], tried: dict[Candidate, Trial]
    ) -> dict[Candidate, float]:
        """The accuracy on varied records of the leader, and of the larger networks that equal it on its front end.

        Clean records do not show that a plain network mistakes a sensor's error for a fault. It adds to `tried`.
        """
        found: dict[Candidate, float] = {}
        names, least = list(self.networks), max(each.accuracy for each in tried.values()) - self.choice.within
        for network in names[names.index(leader.network) :] if self.recipe(leader).data.vary else ():
            if (candidate := Candidate(leader.front_end, network)) not in tried:
                tried[candidate] = self._trial(candidate, folds, least)
            if tried[candidate].accuracy >= least - 1e-9:
                found[candidate] = self._trial(candidate, folds, varied=True).accuracy
                if found[candidate] >= 1 - STURDY:
                    break
        return found

    def _trial(
        self, candidate: Candidate, folds: Sequence[Fold], least: float = 0, varied: bool = False, learned: Errors = ()
    ) -> Trial:
        """The accuracy on the folds' records, each judged by a model of the other folds.

        It is 0 for a candidate that fails. One that can no longer reach `least` is given up.

        Where the classes are weighted, it is the lower of the plain and the balanced accuracy, so that a candidate wins
        neither by neglecting a rare fault nor by false alarms.
        """

        def pooled() -> tuple[float, bool]:
            judged, spare = [], (1 - least + 1e-6) * self._features.count(candidate.front_end, tuple(folds))
            for each in _left_out(folds):
                judged.append(self._judged(candidate, *each, varied, learned))
                if (spare := spare - (~judged[-1][0]).mean(axis=1).sum()) < 0:
                    break
            rights, truths = zip(*judged, strict=True)
            right, truth = np.concatenate(rights), np.concatenate(truths)
            lopsided = is_lopsided(self.front_ends[candidate.front_end], truth)
            return min(float(right.mean()), accuracy_of(right, truth, lopsided)), len(judged) < len(folds)

        try:
            return Trial(
                *self._checkpoints.once(digest(candidate, self._numbered(folds), least, varied, learned), pooled)
            )
        except (InputError, CheckError) as error:
            self.problems.setdefault(candidate.front_end, error)
            return Trial(0)

    def _judged(
        self, candidate: Candidate, fold: Fold, rest: Folds, varied: bool, learned: Errors
    ) -> tuple[Flags, Integers]:
        """Which of the fold's [records, heads] are right, and their classes."""
        held_out = self._features.held_out(candidate.front_end, rest, fold, varied)
        said = self._said(candidate, rest, learned, held_out.images)
        return (said == held_out.classes) & (held_out.reasons == Reason.NONE)[:, None], held_out.classes

    def _said(self, candidate: Candidate, folds: Folds, learned: Errors, images: Integers) -> Integers:
        if candidate.network == NEIGHBOURS:
            return _by_neighbours(self._features.training(candidate.front_end, folds), images)
        recipe = self.recipe(candidate)
        return winners(recipe, predict(recipe, self._network(candidate, folds, learned), images))

    def _trained(self, candidate: Candidate, folds: Folds, learned: Errors) -> nn.Module:
        recipe, training = self.recipe(candidate), self._features.training(candidate.front_end, folds)
        copies = (self._features.with_error(candidate.front_end, folds, *each) for each in product(folds, learned))
        training = with_copies(training, copies)
        with redirect_stderr(io.StringIO()):
            return fit(recipe, create_network(recipe), training, training).network


def _best_first(accuracies: dict[Any, float], margin: float) -> list[Any]:
    """Those within the margin of the best keep their order, which is from the simplest on."""
    least = max(accuracies.values(), default=0) - margin - 1e-9
    return sorted(accuracies, key=lambda each: max(least - accuracies[each], 0))


def networks_of(recipe: Recipe) -> dict[str, Plugin]:
    """By name, from the fewest weights to the most. `lda` is always among them, as it is the baseline."""
    assert recipe.choice
    named = {_name_of(each): each for each in (Plugin(source=LDA), recipe.network, *recipe.choice.networks)}
    return dict(sorted(named.items(), key=lambda pair: parameters_of(create_network(recipe, pair[1]))))


def _name_of(network: Plugin) -> str:
    settings = ", ".join(f"{key} = {shareable_path(str(value))}" for key, value in network.settings.items())
    return shareable_path(network.source) + (f" ({settings})" if settings else "")


def _left_out(folds: Sequence[Fold]) -> list[tuple[Fold, Folds]]:
    return [(fold, tuple(other for other in folds if other is not fold)) for fold in folds]


def _by_neighbours(training: Features, images: Integers) -> Integers:
    known, asked = (each.reshape(len(each), -1).astype(float) for each in (training.images[training.accepted], images))
    voters = KNeighborsClassifier(min(3, len(known)), algorithm="brute")
    return np.stack([voters.fit(known, head).predict(asked) for head in training.classes[training.accepted].T], axis=1)
