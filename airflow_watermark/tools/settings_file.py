"""Reads and writes the YAML file of many tables' settings."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import (
    check_location,
    check_table_name,
    is_location,
    namespace_of,
    plain_name,
)
from airflow_watermark.model.text import quote
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, PREFIX, SETTINGS, nearest_setting

#: Of the file, and of its text with each alias and each namespace's settings written out where they apply.
MAX_BYTES = 4_000_000
_MAX_DEPTH = 10
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_MERGE = "<<"


class FileEntry(NamedTuple):
    """One table's settings, its namespace's included."""

    line: int
    #: By property key.
    settings: Mapping[str, str]
    lines: Mapping[str, int]

    def line_of(self, problem: str) -> int:
        """That of the first setting which the problem names, or else the table's."""
        named = re.findall(r"watermark\.[\w-]+", problem)
        return next((self.lines[key] for key in named if key in self.lines), self.line)


def read_settings_file(path: Path) -> dict[str, FileEntry]:
    """By table. Each value is checked here; whether they fit together and fit the table is not."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_BYTES:
        raise ConfigurationError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Split it.")
    return _SettingsReader(path).read(content)


def settings_yaml(tables: Mapping[str, Mapping[str, str]]) -> str:
    """Keys may have the prefix or not. What most of a namespace's tables share is written once."""
    order = [key.removeprefix(PREFIX) for key in SETTINGS]
    short = {name: {k.removeprefix(PREFIX): v for k, v in tables[name].items()} for name in sorted(tables)}
    listed = {name: {key: each[key] for key in order if key in each} for name, each in short.items()}
    members = defaultdict(list)
    for name, settings in listed.items():
        members[namespace_of(name)].append(settings)
    namespaces: dict[str, dict[str, str]] = {}
    for namespace, group in members.items():
        # A table that is added to the file later must not inherit another's columns or beginning.
        general = [key for key in group[0] if "column" not in key and key != "valid-from"]
        for key in [key for key in general if all(key in each for each in group)]:
            ((value, count),) = Counter(each[key] for each in group).most_common(1)
            if namespace and count > max(1, len(group) / 2):
                namespaces.setdefault(namespace, {})[key] = value
                for each in (each for each in group if each[key] == value):
                    del each[key]
    document = {**({"namespaces": namespaces} if namespaces else {}), "tables": listed}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=MAX_BYTES)


class _SettingsReader:
    """Walks YAML's nodes, which keep their lines and their text, and builds no object from them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0

    def read(self, content: bytes) -> dict[str, FileEntry]:
        root = self._compose(content)
        parts = self._mapping(root, str.lower, "tables:") if root else {}
        for name, (key, _) in parts.items():
            if name not in ("namespaces", "tables"):
                raise self._error(
                    key, f"{quote(key.value)} is not known. At the margin, write only namespaces and tables."
                )
        namespaces, tables = (
            self._mapping(parts[name][1], self._plain_name, example) if name in parts else {}
            for name, example in (("namespaces", "lake:"), ("tables", "lake.orders:"))
        )
        if not tables:
            raise ConfigurationError(f"{self._path} lists no table. Write each one under 'tables:'.")
        shared = {name: self._entry(*nodes) for name, nodes in namespaces.items()}
        entries = {}
        for name, (key, node) in tables.items():
            own, base = self._entry(key, node), shared.get(namespace_of(name), FileEntry(0, {}, {}))
            self._count(key, sum(len(k) + len(v) - len(PREFIX) for k, v in base.settings.items()))
            entries[self._table_name(key)] = FileEntry(
                own.line, {**base.settings, **own.settings}, {**base.lines, **own.lines}
            )
        used = set(map(namespace_of, tables))
        for name in (name for name in namespaces if name not in used):
            # Misspelt, it would have its tables' settings unset.
            raise self._error(
                namespaces[name][0], f"No table of namespace {quote(name)} is listed. Correct or remove it."
            )
        return entries

    def _compose(self, content: bytes) -> yaml.Node | None:
        try:
            depth = 0
            for event in yaml.parse(content, _LOADER):  # First, as composing recurses.
                depth += isinstance(event, yaml.CollectionStartEvent)
                depth -= isinstance(event, yaml.CollectionEndEvent)
                if depth > _MAX_DEPTH:
                    raise self._error(event, f"It is nested over {_MAX_DEPTH} deep. A setting takes text.")
                if (tag := getattr(event, "tag", None)) not in (None, "tag:yaml.org,2002:str"):
                    raise self._error(event, f"The tag {quote(tag)} is not read. Remove it, or quote it.")
                if isinstance(event, yaml.ScalarEvent) and not event.style and event.value[:1] == "\xa0":
                    raise self._error(event, "It is indented with no-break spaces. Use plain ones.")
            root: yaml.Node | None = yaml.compose(content, _LOADER)
        except yaml.MarkedYAMLError as error:
            lines = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
            begun = f", in what begins on line {lines[0]}" if len(lines) > 1 else ""
            raise ConfigurationError(
                f"{self._path}, line {lines[-1]}: This is not YAML ({error.problem}{begun}). Write one "
                "document, indent with spaces, and quote a value that begins with a sign such as % or *."
            ) from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            raise ConfigurationError(
                f"{self._path}, line {line}: This is not text ({error.reason}). Save the file as UTF-8."
            ) from None
        return root

    def _entry(self, owner: yaml.Node, node: yaml.Node) -> FileEntry:
        settings, lines = {}, {}
        for name, (key, value) in self._mapping(node, _property_key, "completeness: 99.9%").items():
            if name not in SETTINGS:
                near = nearest_setting(name).removeprefix(PREFIX)
                raise self._error(key, f"{quote(key.value)} is not a setting. The nearest is {near!r}.")
            is_list = SETTINGS[name].metavar == "NAMES" or name == EVENT_TIME_COLUMN
            text = (
                self._list(value) if is_list and isinstance(value, yaml.SequenceNode) else self._text(value)
            )
            if not text:
                raise self._error(key, f"{quote(key.value)} has no value. Give it one, or remove the line.")
            try:
                SETTINGS[name].read(name, text)
            except ConfigurationError as error:
                raise self._error(key, str(error)) from None
            settings[name], lines[name] = text, _line(key)
        return FileEntry(_line(owner), settings, lines)

    def _mapping(
        self, node: yaml.Node, spelling: Callable[[str], str], example: str, depth: int = 0
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Each key's and value's node, by the key's one ``spelling``."""
        self._count(node, 2)
        if isinstance(node, yaml.ScalarNode) and (not node.value or _is_null(node)):
            return {}
        if not isinstance(node, yaml.MappingNode):
            found = quote(node.value) if isinstance(node, yaml.ScalarNode) else "a list"
            raise self._error(node, f"Found {found} where lines such as {example!r} belong.")
        if depth > _MAX_DEPTH:
            raise self._error(node, f"Aliases are merged over {_MAX_DEPTH} deep. Write these out.")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if (name := _MERGE if key.value == _MERGE else spelling(self._text(key))) in own:
                raise self._error(key, f"{quote(key.value)} repeats line {_line(own[name][0])}. Keep one.")
            own[name] = key, value
        if _MERGE in own:
            _, merged = own.pop(_MERGE)
            for each in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                own = self._mapping(each, spelling, example, depth + 1) | own
        return own

    def _text(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._error(node, "One value belongs here. Check the indentation, or quote the value.")
        self._count(node, len(node.value) + 1)
        return "" if _is_null(node) else str(node.value).strip()

    def _list(self, node: yaml.SequenceNode) -> str:
        names = [self._text(each) for each in node.value]
        if any(map(_is_null, node.value)):
            raise self._error(node, "An item of this list has no value. Remove it, or quote it.")
        is_plain = names and not any(re.search(r"""[,;\n]|^['"\[]|^$""", name) for name in names)
        return ", ".join(names) if is_plain else json.dumps(names)

    def _resolved(self, name: str) -> str:
        """A relative path starts from the file, so that it does not matter where the command is run."""
        if re.match(r"(?:\.\.?|~)(?:/|$)", name):
            return os.path.abspath(self._path.parent / os.path.expanduser(name))
        return name

    def _plain_name(self, name: str) -> str:
        return plain_name(self._resolved(name))

    def _table_name(self, key: yaml.Node) -> str:
        name = self._resolved(key.value.strip())
        try:
            return check_location(name) if is_location(name) else check_table_name(name)
        except ConfigurationError as error:
            raise self._error(key, str(error)) from None

    def _count(self, node: yaml.Node, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise self._error(
                node,
                f"With its aliases and namespaces written out, the file is over the limit of {MAX_BYTES:,} "
                "characters. Split it.",
            )

    def _error(self, node: Any, problem: str) -> ConfigurationError:
        return ConfigurationError(f"{self._path}, line {_line(node)}: {problem}")


def _is_null(node: yaml.ScalarNode) -> bool:
    """As a name, it would be that of a source which never comes."""
    return not node.style and node.value in ("~", "null", "Null", "NULL")


def _property_key(key: str) -> str:
    return PREFIX + re.sub(r"[\s_]", "-", key.lower()).removeprefix(PREFIX)


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1
