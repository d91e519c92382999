"""Check the op schema, and write the C tables and the type stub of megaops._opdef from it.

The build runs this. With no output named, it only checks the schema.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from tools.op_schema import SCHEMA_PATH, load_schema
from tools.op_stub import render_stub
from tools.op_tables import render_tables
from tools.strict_yaml import SchemaError


def write_if_changed(path: Path, text: str) -> None:
    """Leaves an up-to-date file alone, so that nothing is rebuilt from it."""
    if not path.exists() or path.read_bytes() != text.encode():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.generate_ops", description=__doc__)
    parser.add_argument(
        "schema", nargs="?", type=Path, default=SCHEMA_PATH, help="default: the project's ops.yaml"
    )
    parser.add_argument("--tables", type=Path, metavar="FILE.c", help="where to write the C tables")
    parser.add_argument("--stub", type=Path, metavar="FILE.pyi", help="where to write the type stub")
    options = parser.parse_args(arguments)
    try:
        schema = load_schema(options.schema)
        if options.tables:
            write_if_changed(options.tables, render_tables(schema))
        if options.stub:
            write_if_changed(options.stub, render_stub(schema))
    except (SchemaError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
