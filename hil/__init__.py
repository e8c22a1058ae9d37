"""Building firmware, and running it in emulators."""
