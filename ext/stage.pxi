# Runs a graph that was compiled in stages. See megaops/compiler/stages.py.

cdef tuple picked(tuple values, tuple positions):
    cdef Py_ssize_t i, position
    chosen = PyTuple_New(len(positions))
    for i in range(len(positions)):
        position = positions[i]
        require(0 <= position < len(values), "a stage's values")
        value = values[position]
        Py_INCREF(value)
        PyTuple_SET_ITEM(chosen, i, value)
    return <tuple>chosen


cdef bytes contents_of(value):
    """None unless it is a contiguous array."""
    if not (cnp.PyArray_CheckExact(value) and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value)):
        return None
    return PyBytes_FromStringAndSize(<char *>cnp.PyArray_DATA(<cnp.ndarray>value), cnp.PyArray_NBYTES(<cnp.ndarray>value))


# Each stage holds the next, so a long chain must not be freed by recursion.
@cython.final
@cython.trashcan(True)
cdef class Stage:
    """Its values are the arguments, then its program's outputs, then `fixed`.

    `function` gets the `asked` ones, and its results join the `live` ones as the next stage's arguments.
    Without a function, the asked value holds integers that the next stage is compiled for.
    `continuation` gives the next runner, for those integers or for the number of results.
    Where values are spilled, `exchange(spilled, live, outcome)` does instead, and gives the live values too.
    `locate(error, origin)` says where the function failed. Once `unsettled` holds anything, a first stage is out of date.
    """

    cdef readonly Runner runner
    cdef readonly object function, origin
    cdef object continuation, locate, exchange
    cdef tuple fixed, weak, live, asked
    cdef Runner following
    cdef bytes last_integers  # that `following` is for, if there is no function
    cdef public set unsettled  # set before the first call
    # Where a brief program only finds one integer, and the next needs nothing else new: those two, and that.
    cdef Program first, second
    cdef int64_t expected
    cdef bint is_new  # whether `following` has yet to be looked at for that

    def __cinit__(
        self, Runner runner, tuple fixed not None, tuple weak not None, tuple live not None,
        tuple asked not None, function, continuation, origin, locate, exchange=None,
    ):
        self.runner, self.fixed, self.weak, self.live, self.asked = runner, fixed, weak, live, asked
        self.function, self.continuation, self.origin, self.locate = function, continuation, origin, locate
        self.exchange = exchange

    def __call__(self, tuple arguments not None):
        return self.run(arguments, None)

    cdef inline tuple try_shortcut(self, const uintptr_t *addresses):
        """None unless the integer comes out as it last did."""
        cdef int64_t integer, expected
        cdef uintptr_t live[FEW_ARGUMENTS]
        cdef Py_ssize_t i, position
        cdef Program first, second
        with cython.critical_section(self):
            first, second, expected = self.first, self.second, self.expected
        if second is None:
            return None
        first.run(addresses, &integer)
        for i in range(second.input_count):
            position = self.live[i]
            live[i] = addresses[position] if position < first.input_count else <uintptr_t>&integer
        return second.call(live) if integer == expected else None

    cdef int note_shortcut(self, Program second, Runner runner) except -1:
        self.is_new = False
        if self.runner is None or self.function is not None or self.fixed or self.weak or len(self.live) > FEW_ARGUMENTS:
            return 0
        cdef Program first = <Program?>self.runner.latest()
        if first.brief and first.output_count == 1 and self.asked == (first.input_count,):
            with cython.critical_section(self):
                if runner is self.following and len(self.last_integers or b"") == sizeof(int64_t):
                    memcpy(&self.expected, PyBytes_AS_STRING(self.last_integers), sizeof(int64_t))
                    self.first, self.second = first, second
        return 0

    cdef object run(self, tuple arguments, frame):
        cdef Stage stage = self
        cdef Runner runner
        cdef Arguments read
        cdef dict spilled = {}
        while True:
            runner, arguments = stage.advance(arguments, spilled, frame)
            open_arguments(&read, len(arguments))
            try:
                require(read_arguments(&read, arguments), "a stage's arguments")
                program = runner.find(&read, arguments)
                if type(program) is not Stage:
                    require((<Program?>program).input_count == len(arguments), "its inputs")
                    if stage is self and self.is_new:
                        self.note_shortcut(<Program>program, runner)
                    return (<Program>program).call(read.addresses)
            finally:
                close_arguments(&read)
            stage = <Stage>program

    cpdef tuple advance(self, tuple values, dict spilled=None, frame=None):
        """Runs this stage alone. Gives the next one's runner and arguments."""
        cdef Py_ssize_t position
        if self.runner is not None:
            values += <tuple?>self.runner.try_call(values)
        if self.fixed:
            values += self.fixed
        if self.weak:
            converted = list(values)
            for position, kind in self.weak:
                require(0 <= position < len(converted), "a stage's values")
                converted[position] = kind(converted[position])
            values = tuple(converted)
        cdef tuple asked = picked(values, self.asked)
        values = picked(values, self.live)
        if self.function is None:
            integers = contents_of(asked[0]) if asked and self.exchange is None else None
            with cython.critical_section(self):
                if integers is not None and integers == self.last_integers:
                    return self.following, values
            outcome = tuple(map(int, np.ravel(asked))) if asked else None
            if self.exchange is not None:
                runner, live = self.exchange(spilled, values, outcome)
                return <Runner?>runner, <tuple?>live
            following = <Runner?>self.continuation(outcome)
            with cython.critical_section(self):
                previous = self.following  # freeing it can run other threads, which must find a pair that belongs
                self.following, self.last_integers, self.is_new = following, integers, True
            return following, values
        try:
            if frame is not None:
                results = <tuple?>(<BaseFrame?>frame).call(self.function, asked)
            elif type(self.function) is Callback:
                results = (<Callback>self.function).run(asked)
            else:
                asked = tuple([np.asarray(x) if isinstance(x, numpy_scalar) else x for x in asked])
                results = tuple(self.function(*asked))
        except (TypeError, ValueError) as error:
            self.locate(error, self.origin)
            raise
        if self.exchange is not None:
            runner, live = self.exchange(spilled, values, len(results))
            return <Runner?>runner, <tuple?>live + results
        with cython.critical_section(self):
            if self.following is None:
                self.following = <Runner?>self.continuation(len(results))
            return self.following, values + results
