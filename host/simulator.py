"""What a recipe's simulator must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from drivewatch.host.settings import Settings


@dataclass(frozen=True)
class Case:
    samples: NDArray[np.float32]
    """[samples, channels] in physical units, from the start of a period."""
    labels: dict[str, str]
    reference: NDArray[np.float32] | None = None
    """The same unit when new. Cases that share one array are commissioned once."""


class Simulator(Settings, ABC):
    """Its fields are the recipe's `data.simulator.settings`."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of cases."""

    @abstractmethod
    def case(self, index: int, rate_hz: int, seed: int) -> Case:
        """The same for the same arguments, in whatever order cases are asked for."""
