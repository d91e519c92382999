"""What the stress tests share."""

import subprocess
import sys
import textwrap

import numpy as np

from megaops import ops


class Halve(ops.PyOpBase):
    def forward(self, x):
        return x / 2

    def backward(self, inputs, outputs, grads):
        return (grads[0] / 2,)


def repeated(value, shape, dtype="float64"):
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.asarray(value, dtype), shape)


def run_script(code, *arguments):
    """What the code prints in a new interpreter, which must exit cleanly. The timeout is for a hang."""
    command = [sys.executable, "-W", "ignore", "-c", textwrap.dedent(code), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def lines_run(function, folders=""):
    """A measure of work that does not depend on the machine."""
    count = 0

    def count_line(frame, event, argument):
        nonlocal count
        count += 1
        return count_line

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count_line if frame.f_code.co_filename.startswith(folders) else None)
    try:
        function()
    finally:
        sys.settrace(before)
    return count
