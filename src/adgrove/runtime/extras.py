"""Packages that only some features need."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from adgrove.errors import AdgroveError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a top-level package, or name the extra that installs it."""
    if find_spec(module) is None:
        raise AdgroveError(
            f"This needs {module}, which comes with adgrove's {extra} extra. Install adgrove again "
            f'with it, such as `pip install ".[{extra}]"` in a clone.'
        )
    return import_module(module)
