"""Bearing and gear faults, by learned wavelet scattering."""
