"""The subcommands. Module `x` defines the function `x`, and imports what is slow inside it."""
