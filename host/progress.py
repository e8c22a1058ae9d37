"""Progress bars, on stderr so that stdout stays one JSON object."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console

T = TypeVar("T")


def progress(items: Iterable[T], description: str) -> Iterable[T]:
    if not (console := Console(stderr=True)).is_terminal:
        return items
    from rich.progress import track

    return track(items, description, console=console, transient=True)
