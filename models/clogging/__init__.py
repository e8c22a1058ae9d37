"""Clogged cooling, from a drive's own temperature sensors."""
