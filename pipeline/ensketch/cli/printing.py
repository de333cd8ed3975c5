"""Standard output and error that cannot fail a run, whatever their encoding or destination."""

import codecs
import os
import sys
import unicodedata
from contextlib import suppress
from io import TextIOWrapper
from typing import TextIO, cast

_SPELLED = {"×": "x", "·": "*", "−": "-", "–": "-", "—": "-", "≤": "<=", "≥": ">=", "≈": "~"}
_SPELLED |= {"±": "+/-", "°": "deg", "√": "sqrt", "→": "->", "│": "|", "─": "-"}


def print_safely() -> None:
    """Replace this process's two streams by ones that spell out symbols and survive a lost pipe."""
    codecs.register_error("ensketch.spell", _spell)
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), TextIOWrapper):
            stream.reconfigure(errors="ensketch.spell")
            setattr(sys, name, cast(TextIO, _Forgiving(stream)))


def _spell(error: UnicodeError) -> tuple[str | bytes, int]:
    """What stands in for the first character that the encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    character, end = error.object[error.start], error.start + 1
    if "\udc80" <= character <= "\udcff":  # a byte of a file's name
        return os.fsencode(character), end
    name = unicodedata.name(character, "")
    letter = name.startswith("GREEK SMALL LETTER") and name.split()[-1].lower()
    plain = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    return _SPELLED.get(character) or letter or plain or ascii(character)[1:-1], end


class _Forgiving:
    """A stream that drops what cannot be written. Results are in the store, not in the log."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._told = stream, False

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError as error:
            self._tell(error)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError as error:
            self._tell(error)

    def _tell(self, error: OSError) -> None:
        if not (self._told or isinstance(error, BrokenPipeError)):
            with suppress(OSError):
                os.write(2, f"ensketch: Some printed output was lost: {error}.\n".encode())
        self._told = True
