"""The base of every table in a recipe."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """Immutable; refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def beside_recipe(path: str, info: ValidationInfo) -> str:
    """The context of the validation is the recipe's folder, where it has one."""
    return str(Path(info.context or "", Path(path).expanduser()).resolve())


BesideRecipe = Annotated[str, AfterValidator(beside_recipe)]
