"""The shipped monitors, a folder each."""
