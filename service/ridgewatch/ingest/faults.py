"""What is said about input that cannot be used."""

from typing import Literal, get_args

from msgspec import Struct

from ridgewatch.errors import UserError

Reason = Literal[
    "malformed", "missing", "bad_number", "negative", "bad_time", "future", "bad_value", "too_long"
]
REASONS: tuple[Reason, ...] = get_args(Reason)
MAX_ERRORS = 20  # listed in one receipt; all are counted


class BadInput(UserError):
    """A whole body or file that cannot be read; `status` is the HTTP answer."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class Rejection(Struct):
    row: int  # from 0
    field: str | None
    reason: Reason
    message: str


class Receipt(Struct, omit_defaults=True):
    """What became of the rows of one body or file."""

    accepted: int
    rejected: int
    errors: list[Rejection]
    reasons: dict[str, int] = {}
    hint: str | None = (
        None  # what is wrong with most rows; with no value or count, so that it repeats exactly
    )

    def add(self, later: "Receipt") -> None:
        """Takes in the receipt of the rows that follow."""
        offset = self.accepted + self.rejected
        for error in later.errors[: MAX_ERRORS - len(self.errors)]:
            self.errors.append(Rejection(error.row + offset, error.field, error.reason, error.message))
        for reason, count in later.reasons.items():
            self.reasons[reason] = self.reasons.get(reason, 0) + count
        self.accepted += later.accepted
        self.rejected += later.rejected
