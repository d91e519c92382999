"""What to try when a trace with loops or branches in it has failed. The last resort is to unroll them all."""

from __future__ import annotations

from megaops.capture.control.loops import CONSTANT
from megaops.capture.control.sites import Loops
from megaops.trace.recorder import Recorder
from megaops.trace.refusals import Reason, TraceError
from megaops.trace.restarts import Strategy


def with_more_rolled(recorder: Recorder, strategy: Strategy, error: Exception) -> Strategy | None:
    reason = error._reason if isinstance(error, TraceError) else None
    if reason is Reason.NEEDS_VALUE and not strategy.rewrites_branches and not recorder.environment.is_lazy:
        return strategy._replace(rewrites_branches=True)
    constant = {entry for entry in strategy.unrolled if entry[1] == CONSTANT}
    if reason is Reason.TOO_LONG and constant:
        return strategy._replace(unrolled=strategy.unrolled - constant, folds_loops=False)
    return None


def with_less_rolled(recorder: Recorder, strategy: Strategy, error: Exception) -> Strategy | None:
    loops = recorder.state(Loops)
    if loops.wanted_a_turn and not strategy.counts_turns:
        return strategy._replace(counts_turns=True)
    if suspects := loops.chosen or loops.finished:
        reason = f"rolling it failed: {str(error).splitlines()[0] if str(error) else repr(error)}"
        return strategy._replace(unrolled=strategy.unrolled | {(suspects[-1], reason)})
    return None
