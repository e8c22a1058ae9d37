"""Shorted turns in a permanent-magnet synchronous motor, simulated."""
