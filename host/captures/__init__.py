"""Recorded signals: reading their files, and turning them into what a monitor's ADC would have given."""
