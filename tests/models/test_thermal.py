import numpy as np
import pytest
from scipy.integrate import solve_ivp

from drivewatch.models.clogging.thermal import AIR_J_PER_M3_K, FAULTS, Drive

DRIVE = Drive()


def settled(fault, level, ambient_c=35.0):
    return DRIVE.temperatures(np.ones(400), np.full(400, ambient_c), 20, fault, level)[-1]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_papers_levels_move_a_reading_by_5_to_10_percent(fault):
    half, most = ((settled(fault, level) / settled(None, 0) - 1).max() for level in (0.5, 0.75))
    assert 0.05 <= half < most <= 0.10


@pytest.mark.parametrize("fault", FAULTS)
def test_every_body_warms_with_the_level(fault):
    temperatures = np.array([settled(fault, level) for level in np.linspace(0, 1, 11)])
    assert np.allclose(temperatures[0], settled(None, 0))
    assert (np.diff(temperatures, axis=0) > 0).all()


def test_a_lone_heat_sink_follows_the_heat_exchanger_formula():
    drive = Drive(capacitor_w=0, board_w=(0, 0), sink_to_capacitor_w_per_k=0, module_per_k=0)
    air = AIR_J_PER_M3_K * 0.03
    sink = 35 + 300 / (air * (1 - np.exp(-13 / air)))
    temperatures = drive.temperatures(np.ones(400), np.full(400, 35.0), 20, None, 0)[-1]
    assert temperatures == pytest.approx([sink + 300 / 16, sink, 35, 35])


def test_transients_agree_with_a_general_solver():
    seconds = np.arange(1200.0)
    load, ambient = np.where(seconds < 700, 0.9, 0.3), 30 + seconds / 1000
    matrix = DRIVE.conductances(ambient.mean(), "outlet", 0.75)

    def slope(time, bodies):
        at = min(int(time), 1199)
        losses = DRIVE.losses(load[at : at + 1], bodies[:1])[:, 0]
        return (losses - matrix @ (bodies - ambient[at])) / DRIVE.capacity_j_per_k

    expected = solve_ivp(slope, (0, 1199), np.full(4, 30.0), t_eval=seconds, max_step=0.5).y.T
    assert np.abs(DRIVE.temperatures(load, ambient, 1, "outlet", 0.75) - expected).max() < 0.1
