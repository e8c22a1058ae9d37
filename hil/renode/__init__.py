"""Renode: finding it, driving its console and running a board in it."""
