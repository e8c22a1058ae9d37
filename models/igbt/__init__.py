"""The robust monitor of IGBT ageing, which keeps the phase and fits the drift."""
