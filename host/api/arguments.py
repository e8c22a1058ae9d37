"""Checks and converts the arguments of the package's functions."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

from pydantic import ConfigDict, ValidationError, validate_call

from drivewatch.codegen.errors import InputError
from drivewatch.host.settings.trust import trusting

Place = str | Path
"""As a model or recipe, a str may also be a shipped monitor's name. A Path never is."""
Result = dict[str, Any]
_Arguments = ParamSpec("_Arguments")


def checked(function: Callable[_Arguments, Result]) -> Callable[_Arguments, Result]:
    """Checks the arguments' types, applies `trust`, and raises InputError wherever the command exits with 2."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> Result:
        validated = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(function)
        try:
            with trusting(keywords.get("trust") is True):
                return validated(*arguments, **keywords)
        except ValidationError as error:
            if error.title != function.__name__:
                raise
            fault = error.errors()[0]
            raise InputError(f"{function.__name__}: argument {fault['loc'][0]!r}: {fault['msg']}") from error
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error

    return call


def as_path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)


def as_text(place: Place | None) -> str | None:
    return None if place is None else str(place)


def as_name(place: Place) -> str:
    return place if isinstance(place, str) else str(place.absolute())
