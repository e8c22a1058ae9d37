"""The base of every table in a recipe."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable; refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
