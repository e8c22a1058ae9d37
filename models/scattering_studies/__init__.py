"""The scattering paper's comparisons, and harder ones. See docs/scattering.md."""
