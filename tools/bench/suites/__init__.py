"""Each module here is a suite, named after its file, and defines `ENGINES` and `CASES`.

`CASES` maps names to `Case`s. An engine whose name starts with "megaops" is ours, and the rest are peers.
A suite imports a peer only while preparing a call on it, to keep it out of the other processes.
With `ISOLATED`, each case has a process of its own, so that its first call pays for all imports.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

Call = Callable[[], Any]


class Case(NamedTuple):
    # Given an engine, the call to time, or None if that engine cannot do the work.
    prepare: Callable[[str], Call | None]
    # Raises if the call's result is wrong.
    check: Callable[[Any], None]
    # Cases of one group are averaged together.
    group: str = ""
    # A call of the function that was just timed, on other lengths.
    resize: Callable[[], Call] | None = None
    # The bytes that the result must hold, against which the peak memory is reported.
    result_bytes: Callable[[], int] | None = None


def suite_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load_suite(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def is_peer(engine: str) -> bool:
    return not engine.startswith("megaops")
