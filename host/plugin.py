"""Python classes that a recipe names."""

import pkgutil
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from drivewatch.codegen.errors import InputError
from drivewatch.host.settings import Settings

T = TypeVar("T")


class Plugin(Settings):
    """A Python class, named as `package.module:Class`, and the keyword arguments to make it with."""

    source: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]
    settings: dict[str, Any] = Field(default_factory=dict)

    def create(self, base: type[T], *arguments: Any) -> T:
        try:
            found = pkgutil.resolve_name(self.source)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot load {self.source}: {error}") from error
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{self.source} is not a subclass of {base.__module__}.{base.__name__}")
        try:
            return found(*arguments, **self.settings)
        except ValidationError as error:
            raise InputError(f"the settings of {self.source}: {describe(error)}") from error
        except (TypeError, ValueError) as error:
            raise InputError(f"the settings of {self.source}: {error}") from error


def describe(error: ValidationError) -> str:
    """All of pydantic's complaints on one line, each after its key."""
    wording = {"extra_forbidden": "unknown key", "missing": "missing"}
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: ".removeprefix(": ")
        + wording.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        for fault in error.errors()
    )
