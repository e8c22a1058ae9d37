"""The IGBT paper's studies, repeated on our simulator: `python -m drivewatch.models.igbt_studies DIR`."""
