"""A band-pass filter that is tested with one pulse."""
