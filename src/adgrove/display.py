"""Results in a notebook.

Results live below the reports that draw them, so the package's root hands the drawing in.
"""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    """A result that a notebook shows as its report."""

    draw: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayed.draw(self)
