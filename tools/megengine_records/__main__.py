from __future__ import annotations

import collections
import json
from pathlib import Path
from typing import Any

import megengine
import numpy as np
from megengine.autodiff import GradManager
from megengine.core._imperative_rt import ops
from megengine.core._imperative_rt.core2 import apply

from tools.megengine_records.cases import Case, all_cases

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "conformance"


def plain(value: Any) -> Any:
    if isinstance(value, megengine.core._imperative_rt.CompNode):
        return None
    if type(value).__module__ == ops.__name__:
        return repr(value).rpartition(".")[2]
    return float(f"{value:.7g}") if isinstance(value, float) else value


def signature_of(name: str) -> dict[str, Any]:
    kind = getattr(ops, name)
    fields = [key for key, member in vars(kind).items() if type(member).__name__ == "getset_descriptor"]
    enums = {key: value for key, value in vars(kind).items() if isinstance(value, type)}
    return {
        "params": {field: plain(getattr(kind(), field)) for field in fields},
        "enums": {
            key: [m for m, x in vars(enum).items() if isinstance(x, enum)] for key, enum in enums.items()
        },
    }


def run(case: Case, rng: np.random.Generator) -> dict[str, list[Any]]:
    megengine.random.seed(0)  # an op that may draw must have the global seed
    op = getattr(ops, case.op)()
    for name, value in case.params.items():
        setattr(op, name, value)
    tensors = [megengine.tensor(x, dtype=x.dtype) for x in case.inputs]
    manager = GradManager().attach([tensors[position] for position in case.differentiated])
    with manager:
        results = apply(op, *tensors)
        outputs: list[Any] = [y.numpy() if n not in case.unspecified else None for n, y in enumerate(results)]
        found: dict[str, list[Any]] = {"inputs": case.inputs, "outputs": outputs}
        if case.differentiated:
            seeds = [np.asarray(rng.uniform(-1, 1, y.shape), y.dtype) for y in outputs[: case.seeded]]
            manager.backward([*results[: case.seeded]], [*map(megengine.tensor, seeds)])
            found["douts"] = [*seeds, *[None] * (len(outputs) - len(seeds))]
            found["dinputs"] = [
                x.grad.numpy() if n in case.differentiated else None for n, x in enumerate(tensors)
            ]
    return found


def main() -> None:
    megengine.config.async_level = 0
    arrays: dict[str, np.ndarray] = {}
    keys: dict[Any, str] = {}

    def stored(array: np.ndarray | None) -> str | None:
        if array is None:
            return None
        key = keys.setdefault((array.dtype, array.shape, array.tobytes()), f"c{len(keys)}")
        arrays[key] = array
        return key

    records, counts, rng = [], collections.Counter[str](), np.random.default_rng(1)
    for case in all_cases():
        found = {part: [*map(stored, values)] for part, values in run(case, rng).items()}
        record: dict[str, Any] = {"id": f"{case.op}-{counts[case.op]}", "op": case.op, "params": case.params}
        record.update(inputs=found.pop("inputs"), outputs=found.pop("outputs"))
        records.append(json.dumps({**record, "grad": found} if found else record))
        counts[case.op] += 1
    signatures = [f"{json.dumps(name)}: {json.dumps(signature_of(name))}" for name in sorted(counts)]
    (FOLDER / "compound_cases.json").write_text("[\n" + ",\n".join(records) + "\n]\n")
    (FOLDER / "compound_catalog.json").write_text("{\n" + ",\n".join(signatures) + "\n}\n")
    np.savez_compressed(FOLDER / "compound_arrays.npz", **arrays)  # type: ignore[arg-type]


if __name__ == "__main__":
    main()
