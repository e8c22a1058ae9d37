"""Demagnetization and bearing damage of a PMSM, from vibration and current."""
