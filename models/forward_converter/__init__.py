"""A two-switch forward converter that is judged by its start-up."""
