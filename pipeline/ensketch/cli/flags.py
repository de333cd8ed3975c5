"""The kinds of flag, where Cyclopts's defaults do not suit."""

from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import Parameter, Token


def whole(_: Any, tokens: Sequence[Token]) -> int:
    """Cyclopts would round 2.5."""
    return int(tokens[0].value)


Switch = Annotated[bool, Parameter(negative="")]
Repeatable = Annotated[list[str] | None, Parameter(negative="")]
Words = Annotated[list[str] | None, Parameter(negative="", consume_multiple=True)]
Assignments = Annotated[tuple[str, ...], Parameter(negative="")]
