"""A thermal network of an air-cooled drive of about 15 kW. The constants are plausible, and belong to no real product.

A fan draws air through the inlet filter, past the control board and the DC-link capacitors, through the heat sink and
out through the outlet grille. Four bodies store heat, and the air stores none:

    C dT/dt = P(load, T) - G T

where T is each body's rise above the ambient. G depends on the air flow, which stays the same through a run.
"""

from typing import Annotated, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.signal import lfilter

from drivewatch.host.settings import Settings

BODIES = ("module", "heat_sink", "capacitor", "board")
Fault = Literal["inlet", "outlet", "heat_sink", "fan"]
FAULTS: tuple[Fault, ...] = get_args(Fault)
Floats = NDArray[np.float64]
Share = Annotated[float, Field(ge=0, lt=1)]
AIR_J_PER_M3_K = 1150
"""The volumetric heat capacity of air at 35 C."""
ITERATIONS = 4
"""The losses depend on the temperature, so they are iterated. Each iteration cuts the error about tenfold."""


class Drive(Settings):
    """Each tuple has a value for each of BODIES, unless it says otherwise."""

    capacity_j_per_k: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] = (150, 1800, 350, 130)
    module_w: tuple[NonNegativeFloat, NonNegativeFloat] = (170, 130)
    """The module's losses at rated load and 75 C: the part proportional to the current, and that to its square."""
    module_per_k: NonNegativeFloat = 0.003
    capacitor_w: NonNegativeFloat = 16
    """The capacitors' loss at rated load. It is proportional to the current's square."""
    board_w: tuple[NonNegativeFloat, NonNegativeFloat] = (12, 4)
    """The board's constant loss, and its further loss at rated load."""
    module_to_sink_w_per_k: PositiveFloat = 16
    sink_to_capacitor_w_per_k: NonNegativeFloat = 0.15
    surface_w_per_k: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (13, 1.2, 1.3)
    """The conductances from the heat sink, the capacitors and the board to the air, at the rated flow."""
    flow_exponents: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.7, 0.5, 0.5)
    """The exponents with which those grow with the flow: nearly turbulent between the fins, and laminar elsewhere."""
    flow_m3_per_s: PositiveFloat = 0.03
    """The rated air flow, of a clean drive at 35 C."""
    fan_per_k: float = 0.004
    """The fan's controller speeds it up with the ambient temperature."""
    pressure_shares: tuple[Share, Share, Share] = (0.385, 0.18, 0.2)
    """The shares of the fan's stall pressure that are lost in the clean inlet, outlet and heat sink."""
    dust_solidity: Share = 0.5
    """The share of a clogged area that passes no air."""
    dust_insulation: Share = 0.12
    """The share of its heat transfer that a clogged fin loses."""
    fan_loss: Share = 0.28
    """The share of the flow lost with the fan's face all covered, to first order."""
    outlet_recirculation: Share = 0.24
    """The share of the exhaust that a wholly clogged outlet turns back into the housing."""

    def varied(self, spread: float, random: np.random.Generator) -> Self:
        """Another unit of this type, whose heat capacities, conductances and air flow are each up to `spread` off."""
        names = "capacity_j_per_k", "module_to_sink_w_per_k", "surface_w_per_k", "flow_m3_per_s"
        values = {name: np.array(getattr(self, name)) for name in names}
        drawn = {name: each * (1 + spread * random.uniform(-1, 1, each.shape)) for name, each in values.items()}
        return self.model_validate(self.model_dump() | {name: each.tolist() for name, each in drawn.items()})

    def flow(self, ambient_c: float, fault: Fault | None, level: float) -> float:
        """Returns the flow relative to the rated one, where the fan's parabolic curve meets the ducts' square law."""
        shares = dict(zip(FAULTS, self.pressure_shares, strict=False))
        added = shares.get(fault, 0) * ((1 - self.dust_solidity * level) ** -2 - 1) if fault else 0
        blocked = self.fan_loss * level * (fault == "fan")
        return (1 + self.fan_per_k * (ambient_c - 35)) * (1 - blocked) / np.sqrt(1 + added)

    def conductances(self, ambient_c: float, fault: Fault | None, level: float) -> Floats:
        """Returns G in W/K. Row i times the temperature rises is the heat that leaves body i."""
        flow = self.flow(ambient_c, fault, level)
        air = AIR_J_PER_M3_K * (273 + 35) / (273 + ambient_c) * self.flow_m3_per_s * flow
        surfaces = np.array([0, *np.multiply(self.surface_w_per_k, flow ** np.array(self.flow_exponents))])
        surfaces[1] *= 1 - self.dust_insulation * level * (fault == "heat_sink")
        # Each temperature of the air is a row of weights on the four rises and, last, on the housing's intake.
        rises, passing, to_air = np.eye(5), np.eye(5)[4], np.zeros((4, 5))
        for body in (3, 2, 1):
            to_air[body] = air * -np.expm1(-surfaces[body] / air) * (rises[body] - passing)
            passing = passing + to_air[body] / air
        returned = self.outlet_recirculation * level * (fault == "outlet") * passing
        matrix = to_air[:, :4] + np.outer(to_air[:, 4], returned[:4] / (1 - returned[4]))
        for one, other, link in ((0, 1, self.module_to_sink_w_per_k), (1, 2, self.sink_to_capacitor_w_per_k)):
            across = (rises[one] - rises[other])[:4]
            matrix += link * np.outer(across, across)
        return matrix

    def temperatures(self, load: Floats, ambient_c: Floats, step_s: float, fault: Fault | None, level: float) -> Floats:
        """Returns [time, BODIES] in C, from a cold start. `load` is the current per unit, held through each step."""
        mean_c, capacity = float(ambient_c.mean()), np.array(self.capacity_j_per_k)
        matrix = self.conductances(mean_c, fault, level)
        rates, modes = np.linalg.eig(matrix / capacity[:, None])
        decays, bodies = np.exp(-rates * step_s), np.full((len(load), 4), ambient_c[0])
        for _ in range(ITERATIONS):
            settled = ambient_c - ambient_c[0] + np.linalg.solve(matrix, self.losses(load, bodies[:, 0]))
            targets = np.linalg.solve(modes, settled)
            lagged = [lfilter([0, 1 - decay], [1, -decay], row) for decay, row in zip(decays, targets, strict=True)]
            bodies = ambient_c[0] + (modes @ lagged).real.T
        return bodies

    def losses(self, load: Floats, module_c: Floats) -> Floats:
        """Returns the losses in W, as [BODIES, time]."""
        module = (self.module_w[0] * load + self.module_w[1] * load**2) * (1 + self.module_per_k * (module_c - 75))
        return np.stack([module, 0 * load, self.capacitor_w * load**2, self.board_w[0] + self.board_w[1] * load])
