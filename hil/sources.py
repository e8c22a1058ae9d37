"""The hand-written C and its templates."""

import string
from pathlib import Path

import jinja2

FIRMWARE = Path(__file__).parents[1] / "firmware"

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FIRMWARE),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def c_string(text: str) -> str:
    """A C literal of any text, in UTF-8. Octal escapes cannot run on, and leave no trigraph or end of comment."""
    plain = (string.ascii_letters + string.digits + " _-+.,:;()[]<>=%").encode()
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'


TEMPLATES.filters["c_string"] = c_string


def render(template: str, **values: object) -> str:
    return TEMPLATES.get_template(template).render(values)
