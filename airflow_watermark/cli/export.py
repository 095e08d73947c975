"""``export``: the tables' settings, as the file that ``apply`` reads."""

import argparse
import sys
from pathlib import Path

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lakes, add_catalog_arguments, read_properties
from airflow_watermark.cli.main import Exit, exit_code
from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError
from airflow_watermark.store.homes import STORE
from airflow_watermark.store.settings import OPERATING_KEYS, PREFIX, SETTINGS
from airflow_watermark.tools.settings_file import settings_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help="by default, every table that has settings"
    )
    parser.add_argument(
        "--namespace",
        dest="namespaces",
        action="append",
        default=[],
        metavar="NAME",
        help="look for such tables in this namespace, or Delta directory; can be repeated",
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="write it there, and not to the screen"
    )
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    lakes = Lakes(args, [*args.tables, *args.namespaces])
    named = [lakes[name].ref(name).table for name in lakes.names[: len(args.tables)]]
    places = lakes.names[len(args.tables) :]
    refs = [ref for place in places for ref in lakes[place].refs_in(place)]
    listed = sorted(ref.table for ref in (refs if lakes.names else lakes[""].refs_in(None)))
    found, errors = {}, list[WatermarkError]()
    for name, properties in lakes.for_each("Reading tables", [*named, *listed], read_properties).items():
        if not isinstance(properties, WatermarkError):
            diagnosis.warn_of_slips(name, properties)
            keys = [key for key in SETTINGS if key not in OPERATING_KEYS and properties.get(key, "").strip()]
            if set(keys) - {STORE}:
                found[name] = {key.removeprefix(PREFIX): properties[key].strip() for key in keys}
            elif name in named:
                errors.append(ConfigurationError(f"{name} has no settings. Set it up with init or onboard."))
        elif name in named or not isinstance(properties, TableNotFoundError):
            errors.append(properties)
    for error in errors:
        output.error(error)
    if errors:  # A file that lacks some tables would pass for a whole one.
        raise type(max(errors, key=exit_code))(f"{values.count_tables(errors)} failed. Nothing was written.")
    if not found:
        raise ConfigurationError("No table here has settings. Set them up with airflow-watermark onboard.")
    if args.output:
        try:
            args.output.write_text(settings_yaml(found), encoding="utf-8")
        except OSError as error:
            raise ConfigurationError(f"{args.output} cannot be written ({error.strerror}).") from None
        output.note(f"Wrote the settings of {values.count_tables(found)} to {args.output}.")
    if args.json:
        output.print_json({"tables": found})
    elif not args.output:
        sys.stdout.buffer.write(
            settings_yaml(found).encode()
        )  # UTF-8 whatever the locale, as apply reads it.
    return Exit.OK
