"""From what a user types as MODEL or RECIPE to a path."""

from pathlib import Path

from drivewatch.codegen.errors import InputError

# Found by place, not imported: the models depend on the host and not the other way round.
MODELS = Path(__file__).resolve().parents[1] / "models"
NETWORK_SUFFIXES = (".tflite", ".onnx")


def shipped() -> dict[str, Path]:
    """The folder of each shipped monitor, by name."""
    return {path.parent.name.replace("_", "-"): path.parent for path in sorted(MODELS.glob("*/recipe.toml"))}


def find_model(model: str) -> Path:
    """A bundle's folder, or a .tflite or .onnx file. A shipped name comes first: `./bearing` names a local folder."""
    if model in shipped():
        return shipped()[model] / "bundle"
    path = _existing(model, "bundle or network file")
    if path.is_dir():
        return path / "bundle" if (path / "bundle").is_dir() else path
    if path.suffix.lower() not in NETWORK_SUFFIXES:
        raise InputError(f"{path} is not a model: name a shipped monitor, a bundle's folder, a .tflite or an .onnx")
    return path


def find_bundle(model: str) -> Path:
    if (path := find_model(model)).is_file():
        raise InputError(f"{path} is a bare network, with no front end or classes; name a monitor or a bundle")
    return path


def find_recipe(recipe: str) -> Path:
    """The TOML file, for a shipped name, the file itself or a folder that holds a recipe.toml."""
    path = shipped().get(recipe) or _existing(recipe, "recipe")
    return path / "recipe.toml" if path.is_dir() else path


def _existing(name: str, what: str) -> Path:
    if not name or not Path(name).exists():
        raise InputError(f"there is no {what} {name!r}, nor a shipped monitor of that name ({', '.join(shipped())})")
    return Path(name)
