"""The bearing monitor."""
