# cython: language_level=3, auto_pickle=False, freethreading_compatible=True
"""SubgraphBuilder, which checks each step as it comes and snapshots them into a Subgraph."""

cimport cython

from operator import index

from megaops import locks
from megaops._opdef import CompNode, OpDef, PyOpBase
from megaops.core import const
from megaops.graph.arrays import BuilderVariable, refuse_builder_variable
from megaops.graph.input_spec import InputSpec
from megaops.graph.subgraph import MAX_STEPS, Step, describe_op, freeze_constant, snapshot_op
from megaops.graph.subgraph_op import CompiledOp, SubgraphOp
from megaops.graph.view import labelled_graph
from megaops.lowering import Context, count_outputs
from megaops.lowering.errors import BAD_INPUT, with_origin
from megaops.lowering.inference import infer_outputs, node_of, spec_of
from megaops.python_ops.base import conventions_of


cdef str type_name(value):
    return f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__


cdef class SubgraphBuilder:
    """SubgraphBuilder(name)

    Composes ops into one op. Variables are ints, counted from 1. Given another builder in place of
    a name, it starts as a copy of that.
    """

    cdef readonly str name
    # By number, less 1: each variable, and the node with its type or None.
    cdef list variables, nodes
    cdef list steps
    cdef dict input_specs, constants
    cdef object context
    cdef tuple output_variables, gradient_mask

    def __cinit__(self):
        self.reset("")

    def __init__(self, name):
        if isinstance(name, str):
            self.reset(str.__str__(name))
        elif isinstance(name, SubgraphBuilder):
            self.start_from(name)
        else:
            raise TypeError(f"SubgraphBuilder takes a name or another builder, not {type(name).__name__}")

    @cython.critical_section
    cdef reset(self, str name):
        self.name, self.context = name, Context()
        self.variables, self.nodes, self.steps, self.input_specs, self.constants = [], [], [], {}, {}
        self.output_variables = self.gradient_mask = None

    cdef start_from(self, SubgraphBuilder other):
        with cython.critical_section(self, other):
            self.name, self.context = other.name, other.context
            self.variables, self.nodes, self.steps = list(other.variables), list(other.nodes), list(other.steps)
            self.input_specs, self.constants = other.input_specs.copy(), other.constants.copy()
            self.output_variables, self.gradient_mask = other.output_variables, other.gradient_mask

    def __copy__(self):
        return SubgraphBuilder(self)

    def __deepcopy__(self, memo):
        return SubgraphBuilder(self)

    @cython.critical_section
    def __repr__(self):
        return f"<SubgraphBuilder {self.name!r}: {len(self.input_specs)} inputs, {len(self.steps)} steps>"

    cdef object new_variable(self, node):
        self.nodes.append(node)
        self.variables.append(BuilderVariable(len(self.nodes)))
        return self.variables[-1]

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
            count = len(self.variables)
            if type(variable) is BuilderVariable and (number > count or self.variables[number - 1] is not variable):
                raise ValueError(f"{self.where(subject)}: variable {number} was made by another builder")
            if not 1 <= number <= count:
                raise ValueError(f"{self.where(subject)}: unknown variable {number}; there are {count}, counted from 1")
            found.append(number)
        return tuple(found)

    @cython.critical_section
    def input(self, spec=None):
        """Adds an input, and returns its variable. With an InputSpec, a call must give it that type."""
        if spec is not None and not isinstance(spec, InputSpec):
            raise TypeError(f"{self.where('input')}: expected an InputSpec or None, not {type_name(spec)}")
        self.input_specs[len(self.variables) + 1] = spec
        return self.new_variable(spec and node_of(spec))

    @cython.critical_section
    def spec(self, variable):
        """The variable's type as an InputSpec, or None if it comes from an input that has no spec."""
        (number,) = self.known_variables([variable], "spec")
        node = self.nodes[number - 1]
        return self.input_specs.get(number) or (node and spec_of(node))

    @cython.critical_section
    def apply_const(self, value, dtype=None, comp_node=None):
        """Adds a copy of `value`, and returns its variable. Without a dtype, a Python number is weak."""
        if comp_node is not None:
            CompNode(comp_node)
        try:
            refuse_builder_variable(value)
            constant = freeze_constant(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise type(error)(f"{self.where('apply_const')}: {error}") from None
        self.constants[len(self.variables) + 1] = constant
        return self.new_variable(const(constant))

    @cython.critical_section
    def apply(self, op, inputs, nr_outputs=None):
        """Applies an op or a function, as it is now, to variables. Returns the list of its outputs' variables.

        A Python op is held as it is, not copied. Where the types of its inputs are not known, it has one output
        unless `nr_outputs` says otherwise, and so has a function.
        """
        if isinstance(op, type) or not callable(op):
            raise TypeError(f"{self.where('apply')}: expected an OpDef or a function, not {type_name(op)}")
        variables = self.known_variables(inputs, op if isinstance(op, OpDef) else "apply")
        wanted = None if nr_outputs is None else index(nr_outputs)
        op, variables = (snapshot_op(op), variables) if isinstance(op, OpDef) else self.step_for(op, variables)
        try:
            count = count_outputs(op, len(variables))
            if isinstance(op, PyOpBase):
                self.check_conventions(op, variables)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.where(op)}: {error}") from None
        results = self.inferred(op, variables)
        if count is None:
            count = len(results) if results is not None else 1 if wanted is None else wanted
            if not 0 <= count <= MAX_STEPS:
                raise ValueError(f"{self.where(op)}: nr_outputs must be from 0 to {MAX_STEPS}, not {count}")
        if wanted is not None and wanted != count:
            raise ValueError(
                f"{self.where(op)}: has {count} output{'' if count == 1 else 's'}, but nr_outputs is {wanted}"
            )
        outputs = [self.new_variable(node) for node in results or [None] * count]
        self.steps.append(Step(op, variables, tuple([int(variable) for variable in outputs])))
        return outputs

    cdef tuple step_for(self, function, tuple variables):
        with locks.loading:
            from megaops.custom.functions import name_of, op_for

        operands = [self.constants.get(n, self.nodes[n - 1] and spec_of(self.nodes[n - 1])) for n in variables]
        try:
            op, taken = op_for(function, operands)
        except BAD_INPUT as error:
            raise with_origin(error, f"{self.where(name_of(function))}, on ({self.listed(variables)})") from error
        return op, tuple([variables[position] for position in taken])

    cdef str listed(self, tuple variables):
        nodes = [self.nodes[number - 1] for number in variables]
        return ", ".join([f"%{n}: {x.dtype}{list(x.shape)}" if x else f"%{n}" for n, x in zip(variables, nodes)])

    cdef list inferred(self, op, tuple variables):
        """The nodes of the outputs, or None if their types are not known."""
        operands = [self.nodes[number - 1] for number in variables]
        # Without specs, a Python op need not be ready until the first call.
        if None in operands or (isinstance(op, PyOpBase) and not any(self.input_specs.values())):
            return None
        try:
            return infer_outputs(op, self.context, operands)
        except BAD_INPUT as error:
            raise with_origin(error, f"{self.where(op)}, on ({self.listed(variables)})") from None

    cdef check_conventions(self, op, tuple variables):
        constants, written = conventions_of(op, len(variables))
        if written:
            raise TypeError(f"input {written[0]} is written to, which a subgraph cannot do; use to_static")
        for position in constants:
            if variables[position] not in self.constants:
                raise TypeError(f"input {position} must be a constant, from apply_const")

    @cython.critical_section
    def outputs(self, variables):
        """Sets the subgraph's outputs. What `outputs_has_grad` has said of earlier ones is forgotten."""
        outputs = self.known_variables(variables, "outputs")
        if self.output_variables is not None:
            self.gradient_mask = None
        self.output_variables = outputs

    @cython.critical_section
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

    @cython.critical_section
    cdef object snapshot(self):
        if self.output_variables is None:
            raise ValueError(f"subgraph {self.name!r} has no outputs yet: call outputs() first")
        if self.gradient_mask is not None:
            self.check_mask(self.gradient_mask)
        return labelled_graph(
            self.name, self.input_specs, self.constants, self.steps, self.output_variables, self.gradient_mask
        )

    def get(self):
        """The subgraph so far, as an op that runs step by step."""
        return SubgraphOp(self.snapshot())

    def compile(self, gopt_level=2):
        """The subgraph so far, as an op that is optimised at this level, from 0 to 3."""
        return CompiledOp(self.snapshot(), gopt_level)
