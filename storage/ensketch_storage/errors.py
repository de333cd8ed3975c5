"""The errors that users can act on."""


class InputError(ValueError):
    """The call or the data is at fault, and the message says how."""


class DamagedError(InputError):
    """Stored bytes are truncated, corrupt or absent."""
