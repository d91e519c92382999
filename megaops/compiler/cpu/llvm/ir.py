"""Writes a loop body as one LLVM function with the signature of a ufunc's inner loop.

The IR is already in vector form, so LLVM only selects instructions and allocates registers.
"""

from __future__ import annotations

from typing import NamedTuple

from megaops.compiler.cpu.llvm.values import FOOTER, TYPES, ValueWriter

_ALIGNMENT = 64


class Line(NamedTuple):
    """Values are numbered: first the inputs, then the lines."""

    name: str
    dtype: str
    args: tuple[int, ...]


# How an argument lies along a row: one value, or contiguous. A register's rows are also back to back.
SCALAR, OPERAND, REGISTER = range(3)


class LoopBody(NamedTuple):
    """Everything that the machine code depends on. The loop's arguments are inputs, then outputs.

    The loop's `dims` are the block's elements, its rows and its columns.
    """

    # The dtype of each, and how it lies.
    inputs: tuple[tuple[str, int], ...]
    lines: tuple[Line, ...]
    # The value of each, and how it lies.
    outputs: tuple[tuple[int, int], ...]
    # The elements in a vector, and the vectors in a step of the main loop.
    lanes: int
    vectors: int
    # If so, the step of each argument but a register is from row to row. If not, the block is one long row.
    by_rows: bool
    has_fma: bool
    # The arguments that the main loop stores to past the cache. It is skipped unless they are aligned.
    streamed: tuple[int, ...] = ()


class FunctionWriter(ValueWriter):
    def __init__(self, body: LoopBody, declarations: set[str]) -> None:
        super().__init__(declarations, body.has_fma)
        self.body = body
        self.dtypes = [dtype for dtype, _ in body.inputs] + [line.dtype for line in body.lines]

    def address(self, argument: int, dtype: str, position: str) -> str:
        element = "i8" if dtype == "b1" else TYPES[dtype]
        return self.add(f"getelementptr {element}, ptr %arg{argument}, i64 {position}")

    def load(self, argument: int, dtype: str, position: str) -> str:
        address = self.address(argument, dtype, position)
        if dtype != "b1":
            return self.add(f"load {self.type(dtype)}, ptr {address}, align 1")
        loaded = self.add(f"load {self.vector('i8')}, ptr {address}, align 1")
        return self.add(f"icmp ne {self.vector('i8')} {loaded}, zeroinitializer")

    def store(self, argument: int, dtype: str, position: str, value: str) -> None:
        kind = self.type(dtype)
        if dtype == "b1":
            value, kind = self.add(f"zext {kind} {value} to {self.vector('i8')}"), self.vector("i8")
        is_streamed = argument in self.body.streamed and self.lanes > self.body.lanes
        how = (
            f"align {min(self.lanes * int(dtype[1]), _ALIGNMENT)}, !nontemporal !{{i32 1}}"
            if is_streamed
            else "align 1"
        )
        self.text.append(f"store {kind} {value}, ptr {self.address(argument, dtype, position)}, {how}")

    def loop(self, label: str, start: str, end: str, scalars: dict[int, str]) -> None:
        """Runs the lines from `start` to `end`, `lanes` at a time."""
        body, position = self.body, f"%{label}.position"
        self.text += [f"br label %{label}.before", f"{label}.before:"]
        splats = {number: self.splat(self.dtypes[number], scalar) for number, scalar in scalars.items()}
        self.text.append(
            f"br i1 {self.add(f'icmp slt i64 {start}, {end}')}, label %{label}, label %{label}.after"
        )
        self.text += [
            f"{label}:",
            f"{position} = phi i64 [{start}, %{label}.before], [%{label}.next, %{label}.end]",
        ]
        # Every load comes before every store, so an output may lie over an input.
        values = [splats.get(i) or self.load(i, dtype, position) for i, (dtype, _) in enumerate(body.inputs)]
        for name, dtype, args in body.lines:
            values.append(self.compute(name, self.dtypes[args[-1]], dtype, [values[arg] for arg in args]))
        for argument, (value, _) in enumerate(body.outputs, len(body.inputs)):
            self.store(argument, self.dtypes[value], position, values[value])
        self.text += [f"br label %{label}.end", f"{label}.end:"]
        self.text.append(f"%{label}.next = add i64 {position}, {self.lanes}")
        more = self.add(f"icmp slt i64 %{label}.next, {end}")
        self.text += [f"br i1 {more}, label %{label}, label %{label}.after", f"{label}.after:"]

    def word(self, array: str, position: int) -> str:
        return self.add(f"load i64, ptr {self.add(f'getelementptr i64, ptr {array}, i64 {position}')}")

    def row(self, count: str) -> None:
        body, done = self.body, "0"
        scalars = {
            i: self.load(i, dtype, "0") for i, (dtype, kind) in enumerate(body.inputs) if kind == SCALAR
        }
        for self.lanes in dict.fromkeys([body.lanes * body.vectors, body.lanes]):
            start, done = done, self.add(f"and i64 {count}, {-self.lanes}")
            for argument in body.streamed if self.lanes > body.lanes else ():
                excess = self.add(
                    f"and i64 {self.add(f'ptrtoint ptr %arg{argument} to i64')}, {_ALIGNMENT - 1}"
                )
                done = self.add(f"select i1 {self.add(f'icmp eq i64 {excess}, 0')}, i64 {done}, i64 0")
            self.loop(f"by{self.lanes}", start, done, scalars)
        self.lanes = 1
        self.loop("tail", done, count, scalars)

    def write(self) -> list[str]:
        body = self.body
        rows, count = (
            (self.word("%dims", 1), self.word("%dims", 2)) if body.by_rows else ("1", self.word("%dims", 0))
        )
        self.text += ["br label %start", "start:", "br label %row", "row:"]
        self.text.append("%r = phi i64 [0, %start], [%r.next, %tail.after]")
        for argument, (_, kind) in enumerate((*body.inputs, *body.outputs)):
            base = self.add(f"load ptr, ptr {self.add(f'getelementptr ptr, ptr %args, i64 {argument}')}")
            step = self.word("%steps", argument) if body.by_rows else "0"
            step = self.add(f"mul i64 {step}, {count}") if kind == REGISTER else step
            offset = self.add(f"mul i64 {step}, %r") if body.by_rows else "0"
            self.text.append(f"%arg{argument} = getelementptr i8, ptr {base}, i64 {offset}")
        self.row(count)
        self.text.append("%r.next = add i64 %r, 1")
        more = self.add(f"icmp slt i64 %r.next, {rows}") if body.by_rows else "false"
        return [*self.text, f"br i1 {more}, label %row, label %end", "end:"]


def write_module(bodies: list[LoopBody]) -> str:
    """A module with a function for each loop body, named `body0`, `body1` and so on."""
    declarations: set[str] = set()
    text = []
    for number, body in enumerate(bodies):
        text.append(f"define void @body{number}(ptr %args, ptr %dims, ptr %steps, ptr %data) #0 {{")
        text += [*FunctionWriter(body, declarations).write(), "ret void", "}"]
    return "\n".join([*text, *declarations, *FOOTER])
