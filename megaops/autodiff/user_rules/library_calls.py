"""The error for a gradient that reaches a call of a library."""

from __future__ import annotations

from megaops.python_ops.library_call import LibraryCall
from megaops.trace.refusals import NoGradient, located

# The tests run this as it is printed.
_WAY_OUT = """\
It runs in its library, which gives no gradient. Put megaops.stop_gradient on its inputs or, if `f(x)` is a
function that makes the call, use `with_gradient(f)(x)` in its place:

    import megaops
    import numpy as np

    def with_gradient(f, step=1e-6):
        def backward(x, g):  # central differences; an exact formula would be faster
            def slope(d):
                return np.vdot(g, f(x + d) - f(x - d)).real / (2 * step)

            steps = step * np.eye(np.size(x)).reshape(-1, *np.shape(x))
            slopes = [slope(d) + 1j * slope(1j * d) if np.iscomplexobj(x) else slope(d) for d in steps]
            return (np.reshape(slopes, np.shape(x)).astype(np.result_type(x)),)

        wrapped = megaops.custom_vjp(f)
        wrapped.defvjp(lambda x: (f(x), x), backward)
        return wrapped
"""


def no_gradient(call: LibraryCall) -> NoGradient:
    error = NoGradient(
        located(f"cannot differentiate {call.label}", call.site and call.site[:2]) + "\n" + _WAY_OUT
    )
    error.package = call.package
    return error
