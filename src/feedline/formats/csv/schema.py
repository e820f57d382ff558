"""The columns of a table, their types, and the way in which it writes numbers."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from feedline.description import tagged

NO_BREAK = "\xa0"
# A plain space joins digits only when asked to: "12 345" may be two tokens.
SPACES: dict[str | None, str] = {" ": "[ \xa0\u202f]", NO_BREAK: "[\xa0\u202f]"}


@tagged("csv_style")
class Style(NamedTuple):
    """How numbers are written."""

    decimal: str
    thousands: str | None

    def whole(self) -> str:
        mark = SPACES.get(self.thousands) or re.escape(self.thousands or "")
        return rf"[+-]?([0-9]+|[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+)" if mark else "[+-]?[0-9]+"

    def number(self) -> str:
        point = re.escape(self.decimal)
        return rf"^(({self.whole()}({point}[0-9]*)?|[+-]?{point}[0-9]+)([eE][+-]?[0-9]+)?|(?i:[+-]?inf(inity)?))$"


@tagged("csv_column")
class ColumnType(NamedTuple):
    name: str
    dtype: str  # A NumPy name, "str" or "bytes".
    declared: bool  # A declared type accepts cells that would change an inferred one, such as leading zeros.
    fill: Any

    @property
    def is_number(self) -> bool:
        return self.dtype not in ("str", "bytes", "bool")


@tagged("csv_schema")
class Schema(NamedTuple):
    columns: tuple[ColumnType, ...]
    style: Style
