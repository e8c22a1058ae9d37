"""From recordings of an electric drive to verified condition-monitoring firmware."""
