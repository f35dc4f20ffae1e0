"""Why a request is refused."""

from collections.abc import Iterator
from contextlib import contextmanager

from adgrove.errors import AdgroveError


class Refusal(AdgroveError):
    """`field` names the setting at fault, so that a form can show the message beside it."""

    status, code = 400, "invalid"

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Unauthorized(Refusal):
    status, code = 401, "unauthorized"


class Forbidden(Refusal):
    status, code = 403, "forbidden"


class NotFound(Refusal):
    status, code = 404, "not_found"


class Conflict(Refusal):
    status, code = 409, "conflict"


@contextmanager
def about(field: str) -> Iterator[None]:
    """Blame a field for any bad input in the block."""
    try:
        yield
    except AdgroveError as error:
        raise Refusal(str(error), field) from error
