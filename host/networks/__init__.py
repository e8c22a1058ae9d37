"""Stock networks, which a recipe names and shapes with no code of its own. Importing them needs torch."""
