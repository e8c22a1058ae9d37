"""The int8 compiler: from a model file to a C library."""
