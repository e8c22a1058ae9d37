"""Captures, recipes, training, evaluation and the command line."""
