"""What `python -m megaops FILE` prints. It imports nothing that the file names."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from megaops.core.evaluate import Array
from megaops.files import values
from megaops.files.documents import from_document
from megaops.files.errors import item, reading
from megaops.files.functions.loaded import decode_signature_of
from megaops.files.reader import Reader
from megaops.files.saving import File, open_archive
from megaops.files.values import Json


def _imports(record: Json) -> Iterator[str]:
    if type(record) is dict:
        for key, entry in record.items():
            is_name = key in ("class", "import") and type(entry) is list
            yield from [".".join(map(str, entry))] if is_name else _imports(entry)
    elif type(record) is list:
        for entry in record:
            yield from _imports(entry)


def _op_name(record: Json) -> str:
    return str(record.get("op") or record.get("layer") or record["class"][-1])


def _graph_lines(definitions: list[Json], op: Json) -> Iterator[str]:
    if "graph" not in op:
        yield f"op: {_op_name(op)}"
        return
    graph = item(definitions, op["graph"], "definition")
    yield f"op: {op['op']} {graph['subgraph']!r}" + (f" at level {op['level']}" if "level" in op else "")
    yield f"inputs: {graph['inputs']}, outputs: {len(graph['outputs'])}"
    steps = [step for record in definitions if "subgraph" in record for step in record["steps"]]
    counts = collections.Counter(_op_name(item(definitions, step[0], "definition")) for step in steps)
    yield f"steps: {len(steps)} ({', '.join(f'{count} {name}' for name, count in counts.most_common())})"


def _function_lines(function: Json, name: str, arrays: list[Array]) -> Iterator[str]:
    reader = Reader(arrays, (), allow_import=False)
    yield f"function: {name}{decode_signature_of(function, reader)}"
    for value in function["call"]["values"]:
        if "array" in value["checks"] and value["source"][0] not in ("state", "captured"):
            spec = values.decode(value["checks"]["array"], {})
            yield f"  argument {value['name']}: {spec.dtype}{list(spec.shape)}"
    for key, record in {**function["state"], **function["frozen"]}.items():
        value = values.decode(record, reader.tags)
        if getattr(value, "ndim", 0):
            role = "buffer" if key in function["changed"] else "parameter"
            yield f"  {role} {key}: {value.dtype}{list(value.shape)}"
        else:
            yield f"  {key} = {value}"


def describe(path: File) -> str:
    with open_archive(path) as archive, reading("the document"):
        document, arrays = archive.document, archive.read_arrays()
        definitions = document["definitions"]
        op = item(definitions, document["op"], "definition")
        lines = [f"megaops file, version {document['version']}, written by {document.get('written_by')}"]
        if "function" in document:
            name = item(definitions, op["graph"], "definition")["subgraph"]
            lines += _function_lines(document["function"], name, arrays)
        lines += _graph_lines(definitions, op)
        lines.append(f"arrays: {len(arrays)}, {sum(array.nbytes for array in arrays):,} bytes")
        if python_ops := [record for record in definitions if "class" in record or "layer" in record]:
            lines.append(f"needs allow_import=True for: {', '.join(sorted(set(_imports(python_ops))))}")
        else:
            try:
                from_document(document, arrays, (), allow_import=False)
            except ImportError as error:
                lines.append(f"cannot be loaded here: {error}")
    # Names come from the file, and must not steer the terminal.
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)
