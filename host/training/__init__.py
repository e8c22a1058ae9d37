"""Recipe to bundle. The only part of drivewatch that needs torch."""
