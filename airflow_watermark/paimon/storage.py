"""Small reads under one directory."""

import os
from collections.abc import Mapping
from urllib.parse import unquote


class Storage:
    def __init__(self, location: str, options: Mapping[str, str]) -> None:
        self.location = location
        self._root = unquote(location.removeprefix("file://"))

    def read(self, path: str) -> bytes | None:
        try:
            with open(f"{self._root}/{path}", "rb") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def names(self, path: str) -> list[str]:
        try:
            return os.listdir(f"{self._root}/{path}")
        except FileNotFoundError:
            return []

    def check(self) -> None:
        os.stat(self._root)
