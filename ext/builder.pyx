# cython: language_level=3, auto_pickle=False
"""SubgraphBuilder, which checks each step as it comes and snapshots them into a Subgraph."""

from operator import index

from megaops._opdef import CompNode, OpDef, PyOpBase
from megaops.python_ops.base import conventions_of
from megaops.graph.subgraph import MAX_STEPS, Step, Subgraph, describe_op, freeze_constant, snapshot_op
from megaops.graph.subgraph_op import CompiledOp, SubgraphOp
from megaops.lowering import count_outputs


cdef class SubgraphBuilder:
    """SubgraphBuilder(name)

    Composes ops into one op. Variables are ints, counted from 1. Given another builder in place of
    a name, it starts as a copy of that.
    """

    cdef readonly str name
    cdef Py_ssize_t variable_count
    cdef list input_variables, steps
    cdef dict constants
    cdef tuple output_variables, gradient_mask

    def __cinit__(self):
        self.reset("")

    def __init__(self, name):
        cdef SubgraphBuilder other
        if isinstance(name, str):
            self.reset(str.__str__(name))
        elif isinstance(name, SubgraphBuilder):
            other = name
            self.name, self.variable_count = other.name, other.variable_count
            self.input_variables, self.steps = other.input_variables.copy(), other.steps.copy()
            self.constants = other.constants.copy()
            self.output_variables, self.gradient_mask = other.output_variables, other.gradient_mask
        else:
            raise TypeError(f"SubgraphBuilder takes a name or another builder, not {type(name).__name__}")

    cdef reset(self, str name):
        self.name, self.variable_count = name, 0
        self.input_variables, self.steps, self.constants = [], [], {}
        self.output_variables = self.gradient_mask = None

    def __copy__(self):
        return SubgraphBuilder(self)

    def __deepcopy__(self, memo):
        return SubgraphBuilder(self)

    def __repr__(self):
        return f"<SubgraphBuilder {self.name!r}: {len(self.input_variables)} inputs, {len(self.steps)} steps>"

    cdef object new_variable(self):
        self.variable_count += 1
        return self.variable_count

    cdef str where(self, subject):
        return f"{describe_op(subject) if isinstance(subject, OpDef) else subject} in subgraph {self.name!r}"

    cdef tuple known_variables(self, variables, subject):
        if isinstance(variables, (str, bytes)) or not hasattr(variables, "__iter__"):
            raise TypeError(f"{self.where(subject)}: expected a list of variables, not {type(variables).__name__}")
        found = []
        for variable in variables:
            if isinstance(variable, bool) or not hasattr(variable, "__index__") or getattr(variable, "ndim", 0):
                hint = " (apply returns a list of variables)" if isinstance(variable, (list, tuple)) else ""
                raise TypeError(f"{self.where(subject)}: a variable is an int, not {type(variable).__name__}{hint}")
            number = index(variable)
            if not 1 <= number <= self.variable_count:
                raise ValueError(
                    f"{self.where(subject)}: unknown variable {number}; there are {self.variable_count}, counted from 1"
                )
            found.append(number)
        return tuple(found)

    def input(self):
        """Adds an input, and returns its variable."""
        variable = self.new_variable()
        self.input_variables.append(variable)
        return variable

    def apply_const(self, value, dtype=None, comp_node=None):
        """Adds a copy of `value`, and returns its variable. Without a dtype, a Python number is weak."""
        if comp_node is not None:
            CompNode(comp_node)
        try:
            constant = freeze_constant(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise type(error)(f"{self.where('apply_const')}: {error}") from None
        variable = self.new_variable()
        self.constants[variable] = constant
        return variable

    def apply(self, op, inputs, nr_outputs=None):
        """Applies `op`, as it is now, to variables. Returns the list of its outputs' variables.

        A Python op is held as it is, not copied, and has one output unless `nr_outputs` says otherwise.
        """
        if not isinstance(op, OpDef):
            raise TypeError(f"{self.where('apply')}: expected an OpDef, not {type(op).__name__}")
        variables = self.known_variables(inputs, op)
        wanted = None if nr_outputs is None else index(nr_outputs)
        op = snapshot_op(op)
        try:
            count = count_outputs(op, len(variables))
            if isinstance(op, PyOpBase):
                self.check_conventions(op, variables)
            if count is None:
                count = 1 if wanted is None else wanted
                if not 0 <= count <= MAX_STEPS:
                    raise ValueError(f"nr_outputs must be from 0 to {MAX_STEPS}, not {count}")
            if wanted is not None and wanted != count:
                raise ValueError(f"has {count} output{'' if count == 1 else 's'}, but nr_outputs is {wanted}")
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.where(op)}: {error}") from None
        outputs = list(range(self.variable_count + 1, self.variable_count + 1 + count))
        self.steps.append(Step(op, variables, tuple(outputs)))
        self.variable_count += count
        return outputs

    cdef check_conventions(self, op, tuple variables):
        constants, written = conventions_of(op, len(variables))
        if written:
            raise TypeError(f"input {written[0]} is written to, which a subgraph cannot do; use to_static")
        for position in constants:
            if variables[position] not in self.constants:
                raise TypeError(f"input {position} must be a constant, from apply_const")

    def outputs(self, variables):
        """Sets the subgraph's outputs."""
        self.output_variables = self.known_variables(variables, "outputs")

    def outputs_has_grad(self, flags):
        """Says for each output whether a gradient flows back through it. By default all do."""
        mask = tuple(flags)
        for flag in mask:
            if flag not in (True, False):
                raise TypeError(f"{self.where('outputs_has_grad')}: expected bools, not {flag!r}")
        if self.output_variables is not None:
            self.check_mask(mask)
        self.gradient_mask = tuple([bool(flag) for flag in mask])

    cdef check_mask(self, tuple mask):
        if len(mask) != len(self.output_variables):
            raise ValueError(
                f"{self.where('outputs_has_grad')}: expected {len(self.output_variables)} flags, "
                f"one for each output, not {len(mask)}"
            )

    cdef object snapshot(self):
        if self.output_variables is None:
            raise ValueError(f"subgraph {self.name!r} has no outputs yet: call outputs() first")
        if self.gradient_mask is not None:
            self.check_mask(self.gradient_mask)
        return Subgraph.from_variables(
            self.name, self.input_variables, self.constants, self.steps, self.output_variables, self.gradient_mask
        )

    def get(self):
        """The subgraph so far, as an op that runs step by step."""
        return SubgraphOp(self.snapshot())

    def compile(self, gopt_level=2):
        """The subgraph so far, as an op that is optimised at this level, from 0 to 3."""
        return CompiledOp(self.snapshot(), gopt_level)
