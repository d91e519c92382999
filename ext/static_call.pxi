# The call of a static function: bind the arguments, find the trace that holds, run it, shape the results.

cpdef enum BuildCode:
    BUILD_OUTPUT, BUILD_SCALAR, BUILD_NUMBER, BUILD_REGISTER, BUILD_CONSTANT, BUILD_TUPLE, BUILD_CALL
    # One of the objects that library calls made, which come as a list after the outputs.
    BUILD_OBJECT

cdef enum:
    FEW_REGISTERS = 128
    MAX_TRACES = 64


cdef inline object register_at(PyObject **registers, Py_ssize_t count, Py_ssize_t number):
    require(0 <= number < count, "a register's number")
    return <object>registers[number]


cdef object build(tuple template, tuple outputs, PyObject **registers, Py_ssize_t register_count):
    """A template is (code, what, the templates of its parts)."""
    cdef int code = template[0]
    if code == BUILD_OUTPUT:
        return outputs[template[1]]
    if code == BUILD_SCALAR:
        array = <cnp.ndarray?>outputs[template[1]]
        require(cnp.PyArray_SIZE(array) == 1, "a scalar result")
        return cnp.PyArray_ToScalar(cnp.PyArray_DATA(array), array)
    if code == BUILD_NUMBER:
        return outputs[template[1]].item()
    if code == BUILD_REGISTER:
        return register_at(registers, register_count, template[1])
    if code == BUILD_CONSTANT:
        return template[1]
    if code == BUILD_OBJECT:
        require(len(outputs) > 0, "the objects")
        return outputs[len(outputs) - 1][template[1]]
    require(code == BUILD_TUPLE or code == BUILD_CALL, "a template's code")
    cdef tuple templates = template[2]
    cdef Py_ssize_t i
    parts = PyTuple_New(len(templates))
    enter_recursive_call(" while building a result")
    try:
        for i in range(len(templates)):
            part = build(templates[i], outputs, registers, register_count)
            Py_INCREF(part)
            PyTuple_SET_ITEM(parts, i, part)
    finally:
        leave_recursive_call()
    return parts if code == BUILD_TUPLE else template[1](parts)


def build_value(tuple template not None, tuple outputs not None):
    """For a template that reads no register."""
    return build(template, outputs, NULL, 0)


cpdef read_only_view(value):
    return read_only(value if cnp.PyArray_Check(value) else np.asarray(value))


@cython.final
cdef class Entry:
    """One trace: its guards, its runner, and how to build its result and replay its assignments.

    `execute(inputs)` does the work where there is no runner, or that cannot take the inputs as they are. It is
    also given a call's journal, if that has one. If there is a `plain` function, it is called instead of all this.
    """

    cdef Guard *guards
    cdef Py_ssize_t guard_count, register_count, input_count
    cdef intptr_t *inputs
    cdef Layout memory
    cdef tuple described, template, assignments
    cdef Runner runner
    cdef readonly object execute, trace, plain

    def __cinit__(
        self, tuple guards not None, tuple inputs not None, Runner runner, execute,
        tuple template not None, tuple assignments not None, trace, plain=None,
    ):
        cdef Guard *guard
        self.described, self.runner, self.execute, self.memory = guards, runner, execute, Layout()
        self.template, self.assignments, self.trace, self.plain = template, assignments, trace, plain
        guard = self.guards = <Guard *>self.memory.allocate(len(guards), sizeof(Guard))
        self.register_count = ROOT_REGISTERS
        for description in guards:
            read_guard(guard, description, self.register_count, self.memory)
            self.register_count += guard.code <= FETCH_CALL
            guard += 1
        check_registers(inputs, self.register_count)
        self.guard_count, self.input_count, self.inputs = len(guards), len(inputs), self.memory.words(inputs)

    cdef inline tuple inputs_among(self, PyObject **registers, tuple args):
        """They are often the arguments themselves."""
        cdef Py_ssize_t i = 0
        while i < min(self.input_count, len(args)) and registers[self.inputs[i]] == PyTuple_GET_ITEM(args, i):
            i += 1
        if i == self.input_count == len(args):
            return args
        inputs = PyTuple_New(self.input_count)
        for i in range(self.input_count):
            Py_INCREF(<object>registers[self.inputs[i]])
            PyTuple_SET_ITEM(inputs, i, <object>registers[self.inputs[i]])
        return <tuple>inputs

    cdef object attempt(self, tuple args, dict kwargs, instance, bint run, journal):
        """The result, or `missing` if a guard fails. Without `run`, the position of that guard, or the inputs."""
        cdef PyObject *few_registers[FEW_REGISTERS]
        cdef PyObject **registers = few_registers
        cdef Py_ssize_t filled = ROOT_REGISTERS, i, passed
        if self.register_count > FEW_REGISTERS:
            registers = <PyObject **>PyMem_Malloc(self.register_count * sizeof(PyObject *))
            if registers == NULL:
                raise MemoryError
        registers[0], registers[1], registers[2] = <PyObject *>args, <PyObject *>kwargs, <PyObject *>instance
        try:
            passed = run_guards(self.guards, self.guard_count, registers, &filled)
            if passed < self.guard_count:
                return missing if run else passed
            inputs = self.inputs_among(registers, args)
            if not run:
                return inputs
            if self.plain is not None:
                return PyObject_Call(self.plain, args if instance is None else (instance,) + args, kwargs)
            if journal is not None:
                outputs = self.execute(inputs, journal)
            else:
                outputs = None if self.runner is None else self.runner.try_call(<tuple>inputs)
                if outputs is None:
                    outputs = self.execute(inputs)
            for owner, name, template in self.assignments:
                # The class's own __setattr__, if it has one, was traced.
                value = build(template, outputs, registers, filled)
                PyObject_GenericSetAttr(register_at(registers, filled, owner), name, value)
            return build(self.template, outputs, registers, filled)
        finally:
            for i in range(ROOT_REGISTERS, filled):
                Py_XDECREF(registers[i])
            if registers != few_registers:
                PyMem_Free(registers)

    def match(self, tuple args not None, dict kwargs not None, instance):
        """The tuple of inputs for this call, or the position of the guard that rejects it."""
        return self.attempt(args, kwargs, instance, False, None)

    def run(self, tuple args not None, dict kwargs not None, instance, journal=None):
        """The result of this call, or MISSING if a guard rejects it."""
        return self.attempt(args, kwargs, instance, True, journal)


cdef class Dispatcher:
    """The base of a static function. A subclass has `_intercept`, `_call_missed`, `_call_failed` and `_get_instance`."""

    cdef public tuple _entries  # most recently used first
    # These four are set before the first call.
    cdef public tuple _names, _defaults  # of the parameters that may be positional; MISSING for no default
    cdef public Py_ssize_t _positional_only
    cdef public object _instance_ref
    cdef public Py_ssize_t _hits  # the calls that the cache has served

    def __cinit__(self):
        self._entries = self._names = self._defaults = ()

    @cython.critical_section
    def _remember(self, Entry entry not None):
        self._entries = (entry, *[other for other in self._entries if other is not entry][: MAX_TRACES - 1])

    cpdef tuple _bind(self, tuple args, dict kwargs):
        """Moves keywords and defaults into their positions, so that each call has one spelling."""
        cdef Py_ssize_t position
        if not kwargs and len(args) < len(self._defaults) and self._defaults[len(args)] is not missing:
            return args + self._defaults[len(args) :], kwargs
        cdef list given = list(args)
        kwargs = dict(kwargs)
        for position in range(len(args), min(len(self._names), len(self._defaults))):
            value = missing if position < self._positional_only else kwargs.pop(self._names[position], missing)
            if value is missing:
                value = self._defaults[position]
                if value is missing:
                    return self._report_missing(self._names[position])
            given.append(value)
        return tuple(given), kwargs

    def __call__(self, *args, **keywords):
        return self.call(args, keywords)

    @cython.final
    cdef object call(self, tuple positional, dict kwargs):
        cdef tuple entries
        cdef Py_ssize_t position
        cdef Entry entry
        with cython.critical_section(self):
            entries = self._entries
        if interceptions:
            result = self._intercept(positional, kwargs)
            if result is not missing:
                return result
        instance = None
        if self._instance_ref is not None:
            instance = self._instance_ref()
            if instance is None:
                instance = self._get_instance()
        if len(positional) < len(self._names):
            positional, kwargs = self._bind(positional, kwargs)
        for position in range(len(entries)):
            entry = <Entry?>entries[position]
            try:
                result = entry.attempt(positional, kwargs, instance, True, None)
            except Exception as error:
                if entry.plain is not None:
                    raise
                # Out here, what runs next does not count as handling this error.
                failures = [error]
                break
            if result is not missing:
                self._hits += 1
                # An entry that falls back may hold for any call, and must not hide the compiled ones.
                if position and entry.plain is None:
                    with cython.critical_section(self):
                        # Otherwise this would undo what another thread, or the call itself, has added or dropped.
                        if self._entries is entries:
                            self._entries = (entry, *entries[:position], *entries[position + 1 :])
                return result
        else:
            return self._call_missed(positional, kwargs, instance)
        return self._call_failed(positional, kwargs, instance, entry, failures.pop())


# Nothing changes a call's keywords, so those that have none share this.
cdef dict no_keywords = {}


cdef object dispatch(dispatcher, args, PyObject *keywords):
    return (<Dispatcher>dispatcher).call(<tuple>args, no_keywords if keywords == NULL else dict(<object>keywords))


# Cython adds a frame of its own to an error after any code of ours has run, so this call is in C.
cdef extern from *:
    """
    static ternaryfunc mo_dispatcher_call;

    static PyObject *TidyCall_call(PyObject *self, PyObject *args, PyObject *kwargs) {
        PyObject *type, *error, *traceback, *result = mo_dispatcher_call(self, args, kwargs);
        if (result || !PyErr_ExceptionMatches(PyExc_Exception)) return result;
        PyErr_Fetch(&type, &error, &traceback);
        PyErr_NormalizeException(&type, &error, &traceback);
        if (traceback) PyException_SetTraceback(error, traceback);
        Py_XDECREF(traceback);
        Py_XDECREF(PyObject_CallMethod(self, "_tidy_error", "O", error));
        PyErr_Restore(type, error, PyException_GetTraceback(error));
        return NULL;
    }

    static PyObject *make_tidy_call(PyObject *base, ternaryfunc call) {
        static PyType_Slot slots[] = {{Py_tp_call, (void *)TidyCall_call}, {0, NULL}};
        static PyType_Spec spec = {
            "megaops._native.TidyDispatcher", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
        mo_dispatcher_call = call;
        return PyType_FromSpecWithBases(&spec, base);
    }
    """
    object make_tidy_call(object base, object (*call)(object, object, PyObject *))

# A dispatcher whose errors pass through its `_tidy_error`, which may change their tracebacks.
TidyDispatcher = make_tidy_call(Dispatcher, dispatch)
