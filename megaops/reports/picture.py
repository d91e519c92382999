"""Draws a graph before and after fusion, in DOT."""

from __future__ import annotations

import collections
import textwrap
from collections.abc import Iterator, Sequence

from megaops._opdef import Expect
from megaops.graph.inline import FlatGraph
from megaops.reports.kernels import KernelReport, name_of, scope_of

# Graphviz takes minutes over graphs much larger than this, and nobody could read them.
_MAX_NODES = 300
_MAX_LINES = 24


def _label(*lines: str) -> str:
    """A quoted string in which nothing is an escape, an entity or markup."""
    plain = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[:200]) for line in lines if line)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in plain)
    return '"' + "\\n".join(escaped) + '"'


def listed(names: Sequence[str]) -> str:
    counts = collections.Counter(names)
    return ", ".join(name if count == 1 else f"{name} ({count})" for name, count in counts.items())


def _steps(graph: FlatGraph) -> Iterator[str]:
    if len(graph.steps) > _MAX_NODES:
        yield f"steps [label={_label(f'{len(graph.steps)} steps')}]"
        return
    makers = {variable: f"in{position}" for position, variable in enumerate(graph.inputs)}
    yield from (f"in{i} [label={_label(f'input {i}')} shape=plain style=solid]" for i in range(len(makers)))
    for number, step in enumerate(graph.steps):
        if type(step.op) is Expect:
            makers.update(
                (y, makers[x]) for x, y in zip(step.inputs, step.outputs, strict=True) if x in makers
            )
            continue
        yield f"step{number} [label={_label(name_of(step), scope_of(step))}]"
        yield from (f"{makers[x]} -> step{number}" for x in dict.fromkeys(step.inputs) if x in makers)
        makers.update(dict.fromkeys(step.outputs, f"step{number}"))


def _kernels(entries: Sequence[KernelReport], titles: Sequence[str]) -> Iterator[str]:
    shown = entries[:_MAX_NODES]
    for number, entry in enumerate(shown):
        lines = [titles[number], *textwrap.wrap(listed(entry.ops), 32), *entry.scopes][:_MAX_LINES]
        colour = "#cfe2f5" if entry.passes else "#f8e3b8"
        yield f'kernel{number} [label={_label(*lines)} fillcolor="{colour}"]'
        edges = collections.defaultdict(list)
        for handover in entry.handovers:
            for distance in handover.readers:
                edges[number + distance].append(f" {handover.description}")
        if not entry.passes:
            edges.setdefault(number + 1, [])
        for reader, labels in edges.items():
            if reader < len(shown):
                yield f"kernel{number} -> kernel{reader} [label={_label(*labels[:_MAX_LINES])}]"
    if len(entries) > len(shown):
        yield f"more [label={_label(f'and {len(entries) - len(shown)} more')}]"


def to_dot(name: str, graph: FlatGraph, entries: Sequence[KernelReport], titles: Sequence[str]) -> str:
    lines = [
        f"label={_label(name)} labelloc=t fontname=Helvetica ranksep=0.25 pad=0.2",
        'node [shape=box style="rounded,filled" fillcolor="#eeeeee" height=0.3]',
        "node [fontname=Helvetica fontsize=11]",
        "edge [fontname=Helvetica fontsize=10 arrowsize=0.6]",
    ]
    for side, body in (("before", _steps(graph)), ("after", _kernels(entries, titles))):
        lines += [f"subgraph cluster_{side} {{", f'  label="{side} fusion" color="#bbbbbb"']
        lines += [*(f"  {line}" for line in body), "}"]
    return "digraph {\n" + textwrap.indent("\n".join(lines), "  ") + "\n}\n"
