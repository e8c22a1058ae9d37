"""Shorted turns in an induction motor, from measured currents."""
