"""Recipe to bundle. The only part of drivewatch that needs torch."""

from importlib.util import find_spec

from drivewatch.codegen.errors import InputError


def require_libraries(*more: str) -> None:
    if missing := [name for name in ("torch", "sklearn", *more) if find_spec(name) is None]:
        raise InputError(f"training needs {' and '.join(missing)}; run: pip install 'drivewatch[train]'")
