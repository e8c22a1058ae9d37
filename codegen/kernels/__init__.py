"""A module a kernel: when it applies, how its weights are packed, what it costs, and its template."""
