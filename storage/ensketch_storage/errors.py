"""The errors that users can act on."""


class InputError(ValueError):
    """The call or the data is at fault, and the message says how."""


class MisfitError(InputError):
    """Samples do not fit the cells of others. A caller may know of better `advice`."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(cause, advice)
        self.cause = cause

    def __str__(self) -> str:
        return "".join(self.args)


class DamagedError(InputError):
    """Stored bytes are truncated, corrupt or absent."""
