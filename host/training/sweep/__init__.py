"""Trains variants of a recipe, and chooses among them on validation data. See docs/sweep.md."""
