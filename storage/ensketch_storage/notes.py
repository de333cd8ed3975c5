"""Small checksummed JSON files in a store's private folder."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ensketch_storage.codecs import checksum
from ensketch_storage.discovery import SKETCH_FOLDER
from ensketch_storage.location import Location


@dataclass(frozen=True)
class Notes:
    store: Location

    def read(self, name: str) -> Any:
        """What was written under this name, or None if that is absent or damaged."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            text, expected = json.loads(self._file(name).read())
            if checksum(text.encode()) == expected:
                return json.loads(text)
        return None

    def write(self, name: str, value: object) -> None:
        """None removes the note."""
        if value is None:
            return self._file(name).remove()
        text = json.dumps(value)
        return self._file(name).write(json.dumps([text, checksum(text.encode())]).encode())

    def _file(self, name: str) -> Location:
        return self.store / SKETCH_FOLDER / f"{name}.json"
