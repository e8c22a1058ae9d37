"""Compares a mission with the unit's own when new, and weighs the evidence that each switch is worn.

The twin of dw_wear.h. A Bayesian least-squares fit finds what the new unit's parts were and how each has changed since.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from drivewatch.host.frontend.acquisition import Acquisition, Vector
from drivewatch.host.frontend.c_plan import Plan
from drivewatch.host.frontend.cholesky import cholesky
from drivewatch.host.frontend.commissioning import Learner
from drivewatch.host.frontend.fixed import Longs, quotient, root
from drivewatch.host.frontend.log2 import Log2
from drivewatch.host.frontend.mission import ORDER, WORD_BITS, Causes, Mission, equations
from drivewatch.host.frontend.one_record import OneRecord, seal_or_recheck
from drivewatch.host.frontend.part import Description, Fields, OutcomeField
from drivewatch.host.frontend.path_drops import CAUSES, COSINES, COUNTS, PATTERNS, SINES, SWITCHES, TWIDDLES
from drivewatch.host.frontend.reasons import Reason
from drivewatch.host.frontend.signal import Integers, Reasons, Signal
from drivewatch.host.frontend.stage import Checking, Stage, StageSettings

MISFIT = Reason.declare(42, "MISFIT", "the switches' paths differ in a way that neither wear nor known drift explains")
HEADS = "AH", "AL", "BH", "BL", "CH", "CL"
PLACES = [SWITCHES.index(head) for head in HEADS]
DRIFTS = len(CAUSES) - 1
SCALES = 3.0 ** (np.arange(6) / 2)
"""The multiples of the stated drift that are tried. A unit that fits the last best gets no verdict."""
MAX_MISFIT = 4 << 8
"""As a multiple, in Q8, of what noise should leave."""
PENALTY, CAUTION = 11 << 16, 15 << 16
"""In chi-square and Q16: what it costs to suppose that another switch is worn, and that the one in question is."""
RIDGE, ONE = 1 << 10, 1 << 16
SUBSETS = np.arange(64)[:, None] >> np.arange(6) & 1 > 0
UNIT = "micro-ohm"


@dataclass(frozen=True)
class Fit:
    cost: int
    """Twice the negative logarithm of the likelihood, in Q8."""
    misfit: int
    """The chi-square in Q8."""
    pivots: Longs
    """For each pattern: the spread of the switches over the deviation of their wear, in Q15."""
    scores: Longs
    """The wear over its deviation in Q15, as [real or imaginary, PATTERNS]."""


@dataclass(frozen=True)
class Wear(Checking):
    """Gives [1, 1, heads]: the log-likelihood ratio, in chi-square, of a worn switch against a healthy one."""

    kind: ClassVar[str] = "wear"
    stiffness: NDArray[np.int32]
    """As [SCALES, DRIFTS]: each cause's spread over its drift, in Q15."""
    spread: int
    """The standard spread of a switch over the change of a worn one, in Q16."""
    healthy: int
    """The variance of a healthy switch's change, in squares of a worn one's and Q24."""
    worn: int
    """In micro-ohms."""

    @property
    def outcome_fields(self) -> list[OutcomeField]:
        return [
            OutcomeField("estimates", np.int16, "Each switch's change against the other five, in micro-ohms.", 6),
            OutcomeField("deviations", np.int16, "Of each estimate, and of a leg's high less its low one; or 0.", 2),
            OutcomeField("steady_rows", np.uint32, "The rows of the mission that the estimates rest on."),
        ]

    def run(self, values: Integers, reference: Integers | None) -> tuple[dict[str, Integers], Reasons]:
        given = {item.name: np.zeros((len(values), item.count or 1), item.dtype) for item in self.outcome_fields}
        evidence, reasons = (
            np.zeros((len(values), 1, 1, 6), np.int8),
            np.full(len(values), Reason.NO_REFERENCE, np.uint8),
        )
        for at, earlier in enumerate(() if reference is None else np.broadcast_to(reference, values.shape)):
            reasons[at] = MISFIT if (fit := self.best_fit(values[at], earlier)) is None else Reason.NONE
            if fit:
                evidence[at], given["estimates"][at], given["deviations"][at] = self.weigh(fit)
                given["steady_rows"][at] = values[at, -1]
        return given | {"steady_rows": given["steady_rows"][:, 0], self.kind: evidence}, reasons

    def best_fit(self, values: Integers, reference: Integers) -> Fit | None:
        """Trusts the missions less if they are noisier than stated, and widens the drift as far as they suggest."""
        now, new = np.array(equations(values)), np.array(equations(reference))
        expected = max(5 * (int(values[-2, 0]) + int(reference[-2, 0])), 1)
        misfit = (_fit(now, new, 256, self.stiffness[-2]).misfit << 8) // expected
        if misfit > MAX_MISFIT:
            return None
        # An error that belongs to an operating point does not average out, so it counts for more than its misfit.
        trust = ONE // max(3 * misfit - 512, 256)
        fits = [_fit(now, new, trust, each) for each in self.stiffness]
        best = min(fits, key=lambda fit: fit.cost)
        return None if best is fits[-1] else best

    def weigh(self, fit: Fit) -> tuple[Longs, Longs, Longs]:
        """The evidence and the estimate for each head, and the two deviations."""
        deviations = np.minimum((self.spread << 15) // fit.pivots, 16 * ONE)
        wear = (fit.scores * deviations >> 15).clip(-16 * ONE, 16 * ONE)
        patterns = (wear[0, :, None] * COSINES[TWIDDLES] - wear[1, :, None] * SINES[TWIDDLES]) * 13377 >> 30
        estimates = quotient(COUNTS @ patterns * self.worn * 6, 5 * ONE)
        spreads = root(np.array([COUNTS, COUNTS * [4, 0, 4]]) @ deviations**2 * 6 // 25) * self.worn >> 16

        precisions = COUNTS * ((1 << 40) // ((deviations**2 >> 8) + self.healthy))
        couplings = quotient(precisions @ COSINES[TWIDDLES], 6 << 15)
        matrix = couplings[(np.arange(6) - np.arange(6)[:, None]) % 6] + RIDGE * np.eye(6, dtype=int)
        evidence = _evidence(matrix, precisions @ patterns >> 16)
        return evidence[PLACES], estimates[PLACES].clip(-32767, 32767), spreads.clip(1, 32767)

    def learner(self, acquisition: Acquisition, earlier: Sequence[Stage], signal: Signal) -> Learner:
        assert isinstance(acquisition, Mission)
        return OneRecord(acquisition, signal.shape, acquisition.setup, 1 << WORD_BITS, acquisition.periods)

    def fault_vectors(self, sound: Vector, acquisition: Acquisition) -> dict[str, Vector]:
        assert sound.reference is not None
        spoilt = sound.reference.copy()
        spoilt[2 * ORDER * ORDER - 1] += 1 << 20
        return {"no_reference": Vector(sound.stream), "misfit": Vector(sound.stream, spoilt)}

    def lay_out(self, plan: Plan, output: Signal) -> None:
        seal_or_recheck(plan, "state->periods")
        plan.settings(self.kind, **self.constants())
        for declaration, size in (
            ("int16_t estimates[6]", 12),
            ("int16_t deviations[2]", 4),
            ("uint32_t steady_rows", 4),
        ):
            plan.member(declaration, size)
        record, work = plan.read(), plan.structures("WEIGHING", "dw_weighing", 3280)
        fit = [
            "for (uint32_t item = first; item < last && !state->reason; item++)",
            f"    state->reason = dw_wear_fit(&wear, {record}, state->reference, {work.name}, item);",
        ]
        plan.phase("fit", fit, (len(SCALES) + 1) * PATTERNS, 300_000, may_refuse=True)
        estimate = [
            f"dw_wear_estimate(&wear, {plan.keep(work)}, state->estimates, state->deviations);",
            f"state->steady_rows = (uint32_t){plan.read()}[DW_MISSION_ROWS];",
        ]
        plan.phase("estimates", estimate, 1, 20_000)
        plan.latest = plan.buffer("EVIDENCE", output.dtype, 6)
        weigh = f"dw_wear_weigh({plan.keep(work)}, {plan.latest.name}, first, last);"
        plan.phase("evidence", [weigh], len(SUBSETS), 40_000)
        plan.deal_lines(self.kind, output)


def _fit(now: Longs, new: Longs, trust: int, stiffness: Integers) -> Fit:
    """Eliminating the new unit's parts and their drifts leaves the wear. Eliminating that too leaves the misfit."""
    causes, now, new = ORDER - 1, (now >> 8) * trust, (new >> 8) * trust
    order = np.r_[:causes, :ORDER]
    shared = np.r_[np.ones(causes, int), np.zeros(causes, int), 1]
    matrix = now[..., order[:, None], order] + new[..., order[:, None], order] * np.outer(shared, shared)
    matrix[0] += np.diag(np.r_[np.full(causes, 1 << 30), stiffness.astype(np.int64) ** 2, 0, 0])
    factor = cholesky(matrix)
    pivots = np.diagonal(factor[0], axis1=1, axis2=2)
    logarithms = [Log2().apply(each, None)[0].astype(np.int64).sum(-1) for each in (pivots[:, :-1], stiffness)]
    misfit = int(COUNTS @ (pivots[:, -1] ** 2 >> 22))
    cost = misfit + int((COUNTS * (logarithms[0] - logarithms[1]) * 355 >> 8).sum())  # 355 is 2 ln 2 in Q8.
    return Fit(cost, misfit, pivots[:, -2], factor[:, :, -1, -2] * np.array([[1], [-1]]))


def _evidence(matrix: Longs, sums: Longs) -> Longs:
    """For each switch: how much better the best account with it worn fits than the best with it healthy.

    An account lets any set of the other switches change freely, at a penalty for each. `matrix` and `sums` are the
    normal equations of the six changes in Q16, in which the change of a worn switch is at least 1.
    """
    matrices, rights, costs = np.tile(matrix, (64, 1, 1)), np.tile(sums, (64, 1)), PENALTY * SUBSETS.sum(axis=1)
    for switch, members in enumerate(SUBSETS.T):
        column, right = matrices[members, switch], rights[members, switch, None]
        pivot = np.maximum(column[:, switch, None], RIDGE)
        costs[members] -= (right * right // pivot)[:, 0]
        rights[members] -= quotient(column * right, pivot)
        matrices[members] -= quotient(column[:, None] * column[..., None], pivot[..., None])
    diagonal, own = np.diagonal(matrices, axis1=1, axis2=2), np.arange(6)
    healthy, worn = (np.where(SUBSETS, 1 << 62, costs[:, None] - each) for each in (0, _gains(diagonal, rights)))
    gain = healthy.min(axis=0) - worn.min(axis=0)

    # Without braking, a leg's two switches together look like its winding. Neither is healthy unless that is ruled out,
    # and by twice the margin: with so wide a deviation, a worn leg would now and then meet the usual one.
    legs = _gains(diagonal + diagonal[:, own - 3] + 2 * matrices[:, own, own - 3], rights + rights[:, own - 3])
    doubt = np.minimum(np.maximum(gain, legs[healthy.argmin(axis=0), own] >> 1), 0)
    return (np.where(gain > CAUTION, gain - CAUTION, doubt) + ONE // 2 >> 16).clip(-127, 127)


def _gains(diagonal: Longs, rights: Longs) -> Longs:
    """How far the chi-square falls if an unknown, in place of being 0, takes its best value beyond 1 either way."""
    pivots, sizes = np.maximum(diagonal, RIDGE), np.abs(rights)
    return np.where(sizes >= pivots, sizes * sizes // pivots, 2 * sizes - pivots)


class WearSettings(StageSettings):
    """Estimates each switch's change of resistance since the unit's reference. It follows the acquisition `mission`."""

    kind: Literal["wear"]
    needs_reference: ClassVar[bool] = True
    worn_ohm: PositiveFloat
    """A switch whose resistance has risen or fallen by this much is worn."""
    drift: Causes
    """How far the parts may drift after commissioning. `switch_ohm` is how far a healthy switch may."""

    def output(self, signal: Signal) -> Signal:
        self.design(signal, [])
        return replace(signal, shape=(1, 1, 6), dtype=np.int8, signed_lines=True, subtracted=True, spreads=())

    def check(self, signal: Signal, classes: Sequence[int]) -> None:
        if list(classes) != [2] * 6:
            raise ValueError(f"the stage wear needs the heads {', '.join(HEADS)}, each with two classes, healthy first")

    def describe(self, outcome: Fields, heads: Sequence[str], output: Signal) -> Description:
        deviation, within_leg = np.asarray(outcome.get("deviations", (0, 0))).tolist()
        if not deviation:
            return Description({"estimates": None, "estimate_sigmas": None, "estimate_unit": UNIT})
        assert output.sensor
        estimates = dict(zip(heads, outcome["estimates"].tolist(), strict=True))
        seconds = int(outcome["steady_rows"]) / output.sensor.rate_hz
        values = {"estimates": estimates, "estimate_sigmas": dict.fromkeys(heads, deviation), "estimate_unit": UNIT}
        remarks = {head: f"{estimates[head]:+} +- {deviation} {UNIT}" for head in heads}
        legs = {
            f"{high} - {low}": estimates[high] - estimates[low]
            for high, low in zip(heads[::2], heads[1::2], strict=True)
        }
        remarks |= {leg: f"{change:+} +- {within_leg} {UNIT}" for leg, change in legs.items()}
        more = {"leg_differences": legs, "leg_difference_sigma": within_leg, "steady_s": seconds}
        return Description(values | more, remarks | {"steady running": f"{seconds:.1f} s"})

    def design(self, signal: Signal, examples: Iterable[Integers]) -> Wear:
        if not signal.spreads:
            raise ValueError("must come right after the acquisition `mission`")
        ratios, healthy = np.divide(signal.spreads, self.drift.values)[:DRIFTS], self.drift.switch_ohm / self.worn_ohm
        if not ((ratios >= 0.01) & (ratios <= 1000)).all():
            raise ValueError("each drift must lie from a thousandth of its spread to a hundred times that spread")
        if not (0.1 <= healthy <= 0.5 and 0.01 <= signal.spreads[-1] / self.worn_ohm <= 10 and self.worn_ohm < 0.03):
            raise ValueError(
                "worn_ohm must be 2 to 10 times drift.switch_ohm, 0.1 to 100 times spread.switch_ohm, and under 0.03"
            )
        return Wear(
            stiffness=np.rint(ratios / SCALES[:, None] * 2**15).astype(np.int32),
            spread=round(signal.spreads[-1] / 3**0.5 / self.worn_ohm * ONE),
            healthy=round(healthy**2 / 3 * 2**24),
            worn=round(self.worn_ohm * 1e6),
        )
