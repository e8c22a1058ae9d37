from pathlib import Path

from drivewatch.host.spice import Circuit, FaultyCircuit, passive

NOMINAL = {"R1": 1e3, "R2": 1e3, "R3": 2e3, "R4": 2e3, "R5": 2e3, "C1": 5e-9, "C2": 5e-9}


class SallenKey(FaultyCircuit):
    @property
    def circuit(self) -> Circuit:
        return Circuit(Path(__file__).with_name("filter.cir"), {name: passive(at) for name, at in NOMINAL.items()})
