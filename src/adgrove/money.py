"""Money is a whole number of micros, or millionths of the currency unit, so that sums are exact."""

from decimal import Decimal, InvalidOperation
from functools import lru_cache
from typing import TypeAlias

from adgrove.errors import AdgroveError

PLACES = 6
MICROS = 1_000_000
# Up to here a float holds every number of micros exactly.
MAX_UNITS = 9_000_000_000

Amount: TypeAlias = str | int | float | Decimal


def to_micros(amount: Amount, name: str = "The amount", signed: bool = False) -> int:
    """Convert an amount such as `"0.30"`. A float counts as the decimal that it prints as."""
    try:
        exact = Decimal(f"{amount:.15g}" if isinstance(amount, float) else str(amount))
    except InvalidOperation:
        exact = Decimal("NaN")
    if not exact.is_finite():
        raise AdgroveError(f"{name} must be a number such as 0.30, not {amount!r}.")
    if not (least := -MAX_UNITS * signed) <= exact <= MAX_UNITS:
        raise AdgroveError(f"{name} must be between {least:,} and {MAX_UNITS:,}, not {amount}.")
    rounded = round(exact, PLACES)
    if rounded != exact:
        raise AdgroveError(f"{name} has more than {PLACES} decimal places: {amount}.")
    return int(rounded * MICROS)


@lru_cache(maxsize=1 << 14)
def format_micros(micros: int) -> str:
    """Write an amount exactly, with two decimal places or as many more as it needs."""
    units, fraction = divmod(abs(micros), MICROS)
    return f"{'-' if micros < 0 else ''}{units}.{f'{fraction:06d}'.rstrip('0'):0<2}"


@lru_cache(maxsize=4096)
def to_decimal(micros: int) -> Decimal:
    return Decimal(format_micros(micros))


def format_rounded(micros: int) -> str:
    """Write an amount for people: to the cent, or exactly if it is below 1."""
    return f"{to_decimal(micros):,.2f}" if micros >= MICROS else format_micros(micros)
