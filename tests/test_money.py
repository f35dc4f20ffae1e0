from decimal import Decimal

import pytest

from adgrove.errors import AdgroveError
from adgrove.money import format_micros, format_rounded, to_micros


@pytest.mark.parametrize(
    ("amount", "micros", "text"),
    [
        ("0.30", 300_000, "0.30"),
        (0.1 + 0.2, 300_000, "0.30"),
        (100, 100_000_000, "100.00"),
        (Decimal("1e-6"), 1, "0.000001"),
        ("8999999999.999999", 8_999_999_999_999_999, "8999999999.999999"),
    ],
)
def test_amounts_convert_exactly(amount, micros, text):
    assert to_micros(amount) == micros
    assert format_micros(micros) == text


@pytest.mark.parametrize("amount", ["", "ten", "NaN", "inf", "-1", "1e999", "1e-7", True, None])
def test_bad_amounts_are_refused_by_name(amount):
    with pytest.raises(AdgroveError, match="The bid"):
        to_micros(amount, "The bid")


def test_small_amounts_are_not_rounded_away():
    assert [format_rounded(micros) for micros in (1_234_567_891, 1_500)] == ["1,234.57", "0.0015"]
