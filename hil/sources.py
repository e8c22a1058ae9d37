"""The hand-written C and its templates."""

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


def render(template: str, **values: object) -> str:
    return TEMPLATES.get_template(template).render(values)
