"""`keys.env`: a shell script that sets the keys, and that people may edit."""

import os
import re
from pathlib import Path

from adgrove.errors import AdgroveError
from adgrove.runtime.files import written_whole
from adgrove.store.backends.sqlite import make_folder

_HEADING = "# The keys of store "
_SETTING = re.compile(r"\s*(?:export\s+)?(ADGROVE_(?:API|ADMIN)_KEY)\s*=(.*)")
# Only what every shell reads alike: no variable, command or escape.
_VALUE = re.compile(r"""(?:'([^']*)'|"([^"$`\\]*)"|([^\s'"$`\\;&|<>()]*))(?:\s+#.*|\s*)""")


class KeysFile:
    """Its heading names its store, so that a file left by another store is not read as an edit."""

    def __init__(self, folder: Path, store_id: str) -> None:
        self.path, self._heading = folder / "keys.env", f"{_HEADING}{store_id}"
        try:
            self._text = self.path.read_bytes() if self.path.exists() else b""
            lines = self._text.decode("utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise AdgroveError(f"Cannot read {self.path}: {cause}.") from None
        is_ours = all(line == self._heading for line in lines if line.startswith(_HEADING))
        self.keys: dict[str, str] = {}
        self._lines: dict[str, str] = {}  # Of each key, as it was typed.
        self._other_lines = []
        for line in lines:
            if not (setting := _SETTING.fullmatch(line)):
                self._other_lines += [] if line.startswith(_HEADING) else [line]
            elif is_ours:
                self.keys[setting[1]] = self._value(*setting.groups())
                self._lines[setting[1]] = f"export {setting[1]}={setting[2].strip()}"

    def write(self, keys: dict[str, str]) -> None:
        """Leave these keys in it and no others. One that it lacked must need no quotes."""
        if not keys and not self.keys:
            return
        settings = [
            self._lines[name] if self.keys.get(name) == key else f"export {name}={key}"
            for name, key in keys.items()
        ]
        text = "\n".join([self._heading, *settings, *self._other_lines, ""]).encode()
        if text != self._text or self.path.stat().st_mode & 0o077:
            make_folder(self.path.parent)
            with written_whole(self.path) as file:
                os.fchmod(file.fileno(), 0o600)
                file.write(text)

    def _value(self, name: str, text: str) -> str:
        if not (value := _VALUE.fullmatch(text)):
            raise AdgroveError(f"Write the key in {self.path} as: export {name}='KEY'")
        return "".join(value.groups("")).strip()
