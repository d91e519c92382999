"""Traces code once, for one element of a batch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from megaops.capture.control.places import Places
from megaops.capture.control.sites import current_captures
from megaops.trace.array import Traced, lengths_of, variable_of, wrap
from megaops.trace.concrete import is_data, traced_in
from megaops.trace.maps import Batching, element_like
from megaops.trace.regions import Region
from megaops.trace.trees import map_leaves


class ElementTrace:
    """A context, in which `elements` stand for one of each of the `batches`.

    `roots` is what the code can reach. What it changes there is taken back, and `changed` then names it.
    """

    def __init__(self, batches: Iterable[Traced], roots: Iterable[Any] = ()) -> None:
        captures = current_captures()
        self._recorder, self._places = captures.recorder, Places(captures, {}, roots)
        batches = [*batches]
        self._batches = [*map(variable_of, batches)]
        # A library that the code calls is tried on these.
        self._firsts = [variable_of(x[0]) if lengths_of(x)[0] != 0 else None for x in batches]
        self.changed: str | None = None

    def __enter__(self) -> ElementTrace:
        self.region = Region(self._recorder)
        self._inputs = [*map(element_like, self._batches)]
        self._recorder.first_values.update(zip((x.number for x in self._inputs), self._firsts, strict=True))
        self.elements = [*map(wrap, self._inputs)]
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is not None and self._recorder.current_scope is not self.region:
            return
        texts, args = current_captures().calls.texts, error.args if error else ()
        recipes = {id(arg): texts[id(arg)][2:] for arg in args if id(arg) in texts}
        held = {id(x): variable_of(x) for x in traced_in((args, recipes)) if is_data(x)}
        if error is None or held:
            self._recorder.finish_scope()
        changes = self._places.take_back({})
        self.region.leave()
        if error is not None and held:
            # All elements raise it, and the first gets to do so.
            (batching := self.batching()).record([*held.values()])
            firsts = {key: wrap(batching.batch_of(variable))[0] for key, variable in held.items()}
            error.args, recipes = map_leaves(lambda leaf: firsts.get(id(leaf), leaf), (args, recipes))
            texts.update((key, (*texts[key][:2], *recipe)) for key, recipe in recipes.items())
        if self.region.after:
            self.changed = "an array that all elements share"
        elif changes:
            self.changed = self._places.name_of(next(iter(changes)))

    def batching(self) -> Batching:
        batches = {x.number: batch for x, batch in zip(self._inputs, self._batches, strict=True)}
        return Batching(self.region, batches, self._batches[0])
