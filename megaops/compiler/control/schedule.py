"""Rewrites the loops of finished control code to use vectors and threads, where that changes no result."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from megaops.compiler.control.code import OPCODES, Instruction, Label
from megaops.compiler.control.flow import Liveness, Span, loops_of
from megaops.compiler.control.forks import choose_forks
from megaops.compiler.control.scalars import Scalars
from megaops.compiler.control.strips import Plan, Strip, plan_strips

# As the seconds of a turn, it has the runtime time some.
_UNTIMED = 0.0


def _scalars_of(strip: Strip) -> list[int]:
    pairs = (pair for step in strip.steps for pair in zip(OPCODES[step.name][1], step.operands, strict=True))
    return [strip.guard, *(operand for role, operand in pairs if role == "s")]


def _rewritten(code: Scalars, loop: Span, steps: Sequence[Any], plan: Plan | None, forks: bool) -> list[Any]:
    """`steps` are the loop's, from the label before its header to its NEXT."""
    top, header, *body, back = steps
    before, opening, closing, limit = [*plan.before] if plan else [], list[Any](), list[Any](), loop.limit
    if forks:
        # Each share sets a limit of its own.
        limit, end = code.fresh(), Label()
        before.append(Instruction("MOVE", (limit, loop.limit), back.origin))
        opening = [Instruction("FORK", (end, loop.counter, limit, code.private_word(_UNTIMED)), back.origin)]
        closing = [Instruction("JOIN", (), back.origin), end]
    if plan:
        totals = [step.operands[0] for step in plan.strip.steps if step.name.startswith("FOLD")]
        operands = (done := Label(), loop.counter, limit, plan.strip)
        header = Instruction("STRIPS", operands, header.origin, _scalars_of(plan.strip), totals)
        body, closing = plan.body, [done, *closing]
    return [
        *before,
        top,
        *opening,
        header,
        *body,
        back._replace(operands=(top, loop.counter, limit)),
        *closing,
    ]


def schedule_loops(
    code: Scalars, results: Collection[int], kept: Collection[int], argument_count: int
) -> None:
    """The code has been pruned. The registers `results` and the buffers `kept` are read at its end."""
    if not (loops := loops_of(code.instructions)):
        return
    liveness = Liveness(code.instructions, results, kept)
    forks = choose_forks(code, loops, liveness, argument_count)
    plans = {loop: None if loop.is_forked else plan_strips(code, loop, liveness) for loop in loops}
    # A rewritten loop takes one place, so that the positions of those around it still hold.
    places = [[instruction] for instruction in code.instructions]
    for loop in reversed(loops):
        if plans[loop] or loop in forks:
            span = slice(loop.header - 1, loop.next + 1)
            steps = [step for place in places[span] for step in place]
            whole = _rewritten(code, loop, steps, plans[loop], loop in forks)
            places[span] = [whole, *([] for _ in range(loop.next + 1 - loop.header))]
    code.instructions = [step for place in places for step in place]
    code.prune(results)
