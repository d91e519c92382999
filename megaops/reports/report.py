"""The reports that `explain` and `profile` return."""

from __future__ import annotations

import collections
import itertools
import json
import linecache
import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from megaops.reports import picture
from megaops.reports.control import RegionReport
from megaops.reports.kernels import KernelReport, Part, Role
from megaops.reports.walk import Walk, subject_of

_MAX_ROWS = 20


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('s', 'ch')) else 's'}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _line_label(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}  {linecache.getline(file, line).strip()}"


class Explanation:
    """What the compiler did. Print it, or show it in Jupyter for a picture.

    `kernels` are in the order that they run. `temporary_bytes` is the most memory held between them.
    """

    # Older pickles have neither.
    _regions: Sequence[RegionReport] = ()
    _unrolled: Sequence[tuple[Any, str]] = ()

    def __init__(self, walk: Walk) -> None:
        self._name, self._remark, self._entries = walk.subject.name, walk.remark, walk.entries
        self._graph, self._level = walk.subject.specialiser.graph, walk.subject.specialiser.level
        self._regions, self._unrolled = walk.regions, walk.subject.unrolled
        self.kernels: list[KernelReport] = [entry for entry in walk.entries if entry.passes]
        self.temporary_bytes: int = walk.temporary_bytes

    def _titles(self) -> list[str]:
        numbers = itertools.count()
        return [
            (f"kernel {next(numbers)}" if entry.passes else entry._role.value)
            + ("" if entry.seconds is None else f" ({_duration(entry.seconds)})")
            for entry in self._entries
        ]

    def _loop_lines(self) -> Iterator[str]:
        for region in self._regions:
            counts = {
                "instruction": region.instructions,
                "launch": region.launches,
                "Python call": region.hosts,
            }
            place = f" at {_line_label(*region.step.source)}" if region.step.source else ""
            yield f"{'  ' * region.depth}{region.kind}{place}"
            yield f"{'  ' * region.depth}  compiled: " + (
                ", ".join(_count(n, noun) for noun, n in counts.items() if n) or "nothing to do"
            )
        for (file, line, _), reason in self._unrolled:
            yield f"loop at {_line_label(file, line)}"
            yield f"  unrolled: {reason}"

    def _lines(self) -> Iterator[str]:
        yield (
            f"{self._name} at level {self._level}: {_count(len(self.kernels), 'kernel')}, "
            f"{_count(self.temporary_bytes, 'byte')} of temporaries"
        )
        yield from self._loop_lines()
        for title, entry in zip(self._titles(), self._entries, strict=True):
            shape = (
                f": {_count(entry.passes, 'pass')} over {_count(entry.tiles, 'tile')}" if entry.passes else ""
            )
            yield title + shape
            yield from textwrap.wrap(
                picture.listed(entry.ops), 100, initial_indent="  ", subsequent_indent="  "
            )
            if entry._role is Role.CALLED and (source := entry.parts[0].source):
                yield f"  at {_line_label(*source)}"
            if entry.scopes:
                yield f"  in {', '.join(entry.scopes)}"
            for handover, times in collections.Counter(
                x._replace(readers=()) for x in entry.handovers
            ).items():
                size = f" ({_count(handover.nbytes, 'byte')})" if handover.nbytes else ""
                repeats = f", {times} times" if times > 1 else ""
                yield f"  stores {handover.description}{size}{repeats}: {handover.reason}"
        if any(entry._role is Role.CALLED for entry in self._entries):
            yield "Kernels are compiled (tier 1). What is called runs in its library, on each call (tier 2)."
        if self._remark:
            yield self._remark

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def to_dot(self) -> str:
        """The graph before and after fusion, in Graphviz's language."""
        return picture.to_dot(self._name, self._graph, self._entries, self._titles())

    def _repr_svg_(self) -> str | None:
        """Without the graphviz package or its `dot` program, Jupyter shows the text."""
        try:
            import graphviz
        except ImportError:
            return None
        try:
            return str(graphviz.Source(self.to_dot()).pipe(format="svg", encoding="utf-8"))
        except graphviz.ExecutableNotFound:
            return None


class Profile(Explanation):
    """An explanation with the `seconds` of each kernel, their total, and that `by_scope` and `by_line`.

    A kernel is timed as a whole. Its time is shared among its steps by the compiler's estimate of their work.
    """

    def __init__(self, walk: Walk) -> None:
        super().__init__(walk)
        self.seconds: float = sum(entry.seconds or 0 for entry in self._entries)
        self.by_scope: dict[str, float] = self._shared(lambda part: part.scope)
        self.by_line: dict[tuple[str, int], float] = self._shared(lambda part: part.source)

    def _shared(self, key: Callable[[Part], Any]) -> dict[Any, float]:
        totals = collections.defaultdict[Any, float](float)
        for entry in self._entries:
            for part in entry.parts:
                totals[key(part)] += (entry.seconds or 0) * part.share
        totals.pop(None, None)
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def _lines(self) -> Iterator[str]:
        yield from super()._lines()
        yield f"\nin all: {_duration(self.seconds)}"
        scopes = [(scope or "(no scope)", seconds) for scope, seconds in self.by_scope.items()]
        lines = [(_line_label(*source), seconds) for source, seconds in self.by_line.items()]
        for heading, rows in (("by scope", scopes if any(self.by_scope) else []), ("by line", lines)):
            if rows:
                yield heading
            for label, seconds in rows[:_MAX_ROWS]:
                yield f"  {_duration(seconds):>10} {seconds / (self.seconds or 1):4.0%}  {label}"

    def to_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the kernels, back to back, as JSON that Perfetto and chrome://tracing open."""
        events, start = [], 0.0
        for title, entry in zip(self._titles(), self._entries, strict=True):
            duration = (entry.seconds or 0) * 1e6
            lines = dict.fromkeys("{}:{}".format(*part.source) for part in entry.parts if part.source)
            details = {"ops": entry.ops, "scopes": entry.scopes, "lines": list(lines)}
            name = f"{title.partition(' (')[0]}: {picture.listed(entry.ops)}"
            events.append(
                {"name": name, "ph": "X", "ts": start, "dur": duration, "pid": 0, "tid": 0, "args": details}
            )
            start += duration
        Path(path).write_text(json.dumps({"traceEvents": events}, indent=1), encoding="ascii")


def explain(op_or_static_function: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """What the compiler does with this call: its kernels, what each fused, and why fusion stopped.

    Arguments are arrays or InputSpecs. Nothing is written to, and no Python op runs.
    """
    return Explanation(Walk(subject_of(op_or_static_function, args, kwargs), timed=False))


def profile(op_or_static_function: Any, /, *args: Any, **kwargs: Any) -> Profile:
    """As `explain`, with the time of each kernel, by scope and by source line.

    Writes go to copies. A graph with Python ops or random draws runs once; any other gives a median.
    """
    return Profile(Walk(subject_of(op_or_static_function, args, kwargs), timed=True))
