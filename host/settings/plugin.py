"""Python classes that a recipe names."""

import hashlib
import importlib
import inspect
import re
import sys
import tomllib
import traceback
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from drivewatch.codegen.errors import DrivewatchError, InputError
from drivewatch.host.settings import Settings, Written
from drivewatch.host.settings.messages import describe, located, nearest, places_of
from drivewatch.host.settings.trust import require_trust

T = TypeVar("T")
STOCK_NETWORKS = {
    "cnn": "drivewatch.host.networks.cnn:Cnn",
    "dense": "drivewatch.host.networks.dense:Dense",
    "each_line": "drivewatch.host.networks.dense:EachLine",
    "lda": "drivewatch.host.training.solved:Discriminants",
    "logistic": "drivewatch.host.training.solved:Logistic",
    "perceptron": "drivewatch.host.training.solved:Perceptron",
    "svm": "drivewatch.host.training.svm:SupportVectorMachine",
    "scores": "drivewatch.host.training.scores:Scores",
    "distance": "drivewatch.host.training.distance:Distance",
    "critic": "drivewatch.host.training.critic:Critic",
    "vgg16": "drivewatch.host.training.vgg:Vgg16",
}
_OWN_MODULE = re.compile(r"drivewatch(\.[a-z]\w*)+")
"""The classes in these modules are part of drivewatch, so any bundle may name them."""


class Plugin(Settings):
    """A Python class, and the keyword arguments to make it with."""

    source: str
    """A stock network such as `dense` or `cnn`, `file.py:Class` or `package.module:Class`."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments for that class."""
    _written: Written = PrivateAttr(Written())

    @field_validator("source")
    @classmethod
    def _finds_its_file(cls, source: str, info: ValidationInfo) -> str:
        if source in STOCK_NETWORKS:
            return source
        module, _, name = source.rpartition(":")
        if not (module and name.isidentifier()):
            raise ValueError(
                "must be file.py:Class, for a file beside the recipe, or package.module:Class, "
                f"or a stock network: {', '.join(STOCK_NETWORKS)}"
            )
        file = (info.context or Written()).beside(module.removesuffix(".py") + ".py")
        return f"{file}:{name}" if module.endswith(".py") or file.is_file() else source

    @model_validator(mode="wrap")
    @classmethod
    def _keeps_its_place(cls, table: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Self:
        plugin = handler(table)
        if info.context and isinstance(table, dict):
            plugin._written = replace(info.context, table=table)
        return plugin

    @property
    def recipe_path(self) -> Path:
        """The file of the recipe that names this class."""
        return self._written.path

    def create(self, base: type[T], *arguments: Any) -> T:
        found = self._load()
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{self.source} is not a subclass of {base.__module__}.{base.__name__}")
        signature = inspect.signature(found)
        try:
            taken = signature.bind_partial(*arguments).arguments
        except TypeError as error:
            given = ", ".join(map(str, arguments))
            raise InputError(
                f"{self.source} must first take {len(arguments)} arguments, and is given {given}"
            ) from error
        parameters = [each for each in signature.parameters.values() if each.name not in taken]
        keys = [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]
        takes_any = issubclass(found, Settings) or any(each.kind is each.VAR_KEYWORD for each in parameters)
        text, table = self._written.text, tomllib.loads(self._written.text)
        where = f"{self._written.path}: " if text else f"the settings of {self.source}: "
        # A simulator has some of its settings in `augment`.
        places = [(*at, "settings") for at in places_of(self._written.table, table)] or [()]
        places += [(*places[0][:-2], "augment")] * (len(places[0]) > 2)
        if not takes_any and (key := next((key for key in self.settings if key not in keys), None)):
            raise InputError(f"{where}{located(text, (*places[0], key))}unknown key; {nearest(key, keys)}")
        try:
            return found(*arguments, **self.settings)
        except ValidationError as error:
            raise InputError(where + describe(error, text, table or self.settings, places)) from error
        except DrivewatchError:
            raise
        except Exception as error:  # A user's class may raise anything.
            call = ", ".join([*map(str, arguments), *(f"{key}={value!r}" for key, value in self.settings.items())])
            raise InputError(f"cannot make {self.source}({call}): {self.explain(error)}") from error

    def explain(self, error: Exception) -> str:
        """An error that the class raised, with the line of the user's file if it has one."""
        file = self.source.rpartition(":")[0]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        return f"line {lines[-1]}: {type(error).__name__}: {error}" if lines else str(error)

    def _load(self) -> Any:
        source, _, name = STOCK_NETWORKS.get(self.source, self.source).rpartition(":")
        if not _OWN_MODULE.fullmatch(source):
            require_trust(self.recipe_path, f"run the Python code of {self.source}")
        try:
            module = _run(Path(source)) if source.endswith(".py") else importlib.import_module(source)
        except Exception as error:  # A user's file may raise anything.
            raise InputError(f"cannot load {self.source}: {self.explain(error)}") from error
        if not hasattr(module, name):
            classes = (each for each, value in vars(module).items() if isinstance(value, type))
            raise InputError(f"cannot load {self.source}: there is no such class; {nearest(name, classes)}")
        return getattr(module, name)


def _run(file: Path) -> ModuleType:
    """Import a user's file, once for each version of its content. It may import the files beside it."""
    source = file.read_bytes()
    name = f"_beside_recipe_{hashlib.sha256(bytes(file) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        sys.path.append(str(file.parent))
        try:
            exec(compile(source, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
