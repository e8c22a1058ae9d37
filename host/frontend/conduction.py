"""Follows the vector of three phase currents in strides, and sums what each switch does during them.

No angle or speed is given, so the currents set the clock. A *stride* ends when they have moved by 3/8 of their size,
which is about 18 times a turn at any speed, or when that has taken twice the usual time. A *share* is a switch's
current in 256ths of the present size. The switches are taken round the *ring* in which a forward vector passes them.
"""

from collections.abc import Sequence
from enum import IntEnum

from drivewatch.host.frontend.reasons import Reason

LEGS, SWITCHES = 3, 6
RING = 0, 5, 2, 1, 4, 3
"""AH, CL, BH, AL, CH and BL. Switch `2 * leg` is the leg's high one, and the next its low one."""
FEATURES = 10
SUMMED, IDLE = 8, 9
"""The first features are sums over the record's strides. The latest share and the idle time follow."""
RECORD_VALUES, RECORD_STRIDES = FEATURES * SWITCHES + 1, 4
CALM_STRIDES, RESTING_STRIDES = 32, 12
MAX_IMBALANCE, IMBALANCE_LIMIT, MOST_IMBALANCE = 102, 6, 24
MOST_IDLE = 1016
"""The idle time is in sixteenths of a stride's usual time."""


class Mode(IntEnum):
    """The last value of a record."""

    BLIND = 0
    """The record says nothing: it follows a gap, no current flows, or the currents do not add up to zero."""
    FORWARDS = 1
    BACKWARDS = 2
    CALM = 3
    """The vector has gone round for nearly two turns without a pause or a dip, which takes all six switches."""


class Conduction:
    """`noise` is in counts, and `slowest` is the limit of `pace`."""

    def __init__(self, max_count: int, noise: int, slowest: int) -> None:
        self.max_count, self.noise, self.slowest = max_count, noise, slowest
        self.pace = 4 << 8
        """The usual time of a stride, in 256ths of a sample."""
        self.waited = self.strides = 0
        self.roughness = 0
        """A running sum of the samples' second differences: 190 times the RMS of white noise."""
        self.anchor, self.anchor_size = [0] * LEGS, 0
        """The currents at the end of the last stride."""
        self.peak = 0
        """The largest current of late. It decays by a factor e in 64 strides."""
        self.direction = 0
        """A running sum of the angle that the strides cover."""
        self.calm = self.resting = self.imbalance = 0
        """The strides in a row that turned evenly, those with next to no current, and a count of those whose
        currents did not add up to zero."""
        self.trusted, self.reason = False, Reason.NONE
        self.shares, self.idle = [0] * SWITCHES, [MOST_IDLE] * SWITCHES
        self.sums = [[0] * SUMMED for _ in RING]

    @property
    def shift(self) -> int:
        """Slow currents are averaged in blocks of up to 8 samples, which takes out noise and ripple, and saves time."""
        return (self.pace >= 4 << 8) + (self.pace >= 12 << 8) + (self.pace >= 32 << 8)

    def is_due(self, samples: int, hop: int) -> bool:
        """Whether a record of so many samples should end. One ends as the calm begins, and from then on every hop."""
        if self.calm < CALM_STRIDES:
            return self.strides >= RECORD_STRIDES and samples >= RECORD_STRIDES
        return samples >= (RECORD_STRIDES if self.strides else hop)

    def follow(self, currents: Sequence[int], bend: int, samples: int) -> None:
        """Takes the mean currents of a block, and the sum of the sizes of its last second differences."""
        self.waited += samples
        self.roughness += bend - (self.roughness >> 5)
        noise = max(self.noise, self.roughness // (60 + 20 * samples))
        (a, b, c), (old_a, old_b, old_c) = currents, self.anchor
        size, moved = max(abs(a), abs(b), abs(c)), max(abs(a - old_a), abs(b - old_b), abs(c - old_c))
        self.peak = max(self.peak, size, 2 * noise)
        if moved > max(3 * max(size, self.anchor_size) >> 3, self.peak >> 3, noise) or self.waited << 7 > self.pace:
            scale = max(size, self.peak >> 3, 2 * noise)
            self._check(currents, size, scale, noise)
            self._stride(currents, size, scale, moved)

    def record(self) -> list[int]:
        """Each feature for the switches in the ring's order, and the mode. The next record's sums start here."""
        rows = *zip(*self.sums, strict=True), [4 * max(share, 0) for share in self.shares], self.idle
        values = [min(value >> 3, 127) for row in rows for value in row]
        turning = Mode.BACKWARDS if self.direction < 0 else Mode.FORWARDS
        mode = Mode.BLIND if not self.trusted else Mode.CALM if self.calm == CALM_STRIDES else turning
        self.sums, self.strides, self.trusted = [[0] * SUMMED for _ in RING], 0, not self.reason
        return [*values, mode]

    def _check(self, currents: Sequence[int], size: int, scale: int, noise: int) -> None:
        """Decides whether the currents can be trusted. A failed sensor shows in their sum, and an open leg does not."""
        total, at_top, at_bottom = sum(currents), max(currents) >= self.max_count, min(currents) < -self.max_count
        # Clipping explains a sum whose sign is opposite to that of the clipped reading.
        unexplained = abs(total) << 8 > MAX_IMBALANCE * max(scale, self.peak >> 1) and not (
            at_top if total < 0 else at_bottom
        )
        self.imbalance = min(max(self.imbalance + (3 if unexplained else -1), 0), MOST_IMBALANCE)
        self.resting = min(self.resting + 1, RESTING_STRIDES) if size < scale or size < 3 * self.noise else 0
        if self.resting == RESTING_STRIDES or not self.imbalance:
            self.reason = Reason.NONE
        # In a small current, the sensors' offsets or their noise could be the cause.
        elif unexplained and self.imbalance > 2 * IMBALANCE_LIMIT and abs(total) > 3 * (self.noise + noise):
            self.reason = Reason.CLIPPED if at_top or at_bottom else Reason.OPEN
        self.trusted &= self.resting < RESTING_STRIDES and self.imbalance <= IMBALANCE_LIMIT

    def _stride(self, currents: Sequence[int], size: int, scale: int, moved: int) -> None:
        gain, earlier = (1 << 23) // scale, self.shares
        a, b, c = (current * gain >> 15 for current in currents)
        self.shares = shares = [a, -c, b, -a, c, -b]
        # The cross product of this vector and the last is about 175 for a whole stride round the circle.
        turn = earlier[0] * b - earlier[2] * a >> 7
        self.direction += turn - (self.direction >> 6)
        sense = -1 if self.direction < 0 else 1
        turn *= sense
        self.strides += self.calm < CALM_STRIDES
        even = turn > 64 and 8 * size > 5 * self.peak and self.waited - 1 << 9 < 3 * self.pace
        self.calm = min(self.calm + 1, CALM_STRIDES) if even else 0
        time = (self.waited << 15) // self.pace
        self.idle = [
            0 if share > 112 else min(idle + (time >> 3), MOST_IDLE)
            for share, idle in zip(shares, self.idle, strict=True)
        ]
        # A switch's share is summed as it is, and weighted by the current's size, the time, and the angle each way.
        weights = 256, (scale << 8) // self.peak, time, max(turn, 0), max(-turn, 0)
        length = min((moved << 10) // self.peak, 256)
        for at, sums in enumerate(self.sums if self.calm < CALM_STRIDES else ()):
            if shares[at] > 0:
                for index, weight in enumerate(weights):
                    sums[index] += shares[at] * weight >> 8
            # An open switch makes the vector slide along the line on which its leg carries nothing. This is the half of
            # that line where the switch's half-wave should start. The slide is summed as it is, weighted by its length,
            # and within a narrower band.
            along, across = sense * (shares[at - 1] - shares[at - 5]) >> 1, max(abs(shares[at]), abs(earlier[at]))
            if along > 0 and 3 * across < 256:
                slide = along * (256 - 3 * across) >> 8
                sums[5] += slide
                sums[6] += slide * length >> 8
                sums[7] += along * max(256 - 8 * across, 0) >> 8
        self.pace = min(self.pace + ((self.waited << 8) - self.pace >> 4), self.slowest)
        self.anchor, self.anchor_size, self.waited = list(currents), size, 0
        self.peak -= (self.peak >> 6) + 1
