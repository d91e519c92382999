# Finds the program for a call's arguments, and asks the compiler for one when there is none.

cdef enum:
    MAX_PROGRAMS = 64
    MAX_OPEN_FORMS = 8

# While any thread is tracing or debugging, calls take the slow way, which asks whether it is this one.
cdef extern from *:
    "static atomic_int interceptions;"
    int interceptions
    int atomic_fetch_add(void *counter, int change)


def count_interceptions(int change):
    atomic_fetch_add(&interceptions, change)


@cython.final
@cython.trashcan(True)
cdef class Runner:
    """Calls a graph. `owner.specialise(signature)` gives a Program, a Control, or a function of the arguments;
    `owner.call_slowly(runner, arguments)` deals with arguments that are not plain arrays or scalars.

    If it `opens`, `owner.open_form(signature, key)` is asked first, and may give an OpenForm.
    """

    cdef readonly object owner
    cdef dict programs  # least recently used first
    cdef bytes last_key
    cdef object last_program
    cdef tuple open_forms  # newest first

    def __cinit__(self, owner, bint opens=False):
        self.owner, self.programs, self.last_key, self.open_forms = owner, {}, None, () if opens else None

    def __call__(self, *values):
        results = None if interceptions else self.try_call(values)
        return self.owner.call_slowly(self, values) if results is None else results

    def run(self, tuple values not None, frame=None):
        """Runs on plain arguments, even during a trace. None if one is not plain.

        With a `frame`, each stage calls Python by way of `frame.call(function, arguments)`.
        """
        return self.try_call(values, frame)

    def program_for(self, tuple values not None):
        cdef Arguments arguments
        open_arguments(&arguments, len(values))
        try:
            return self.find(&arguments, values) if read_arguments(&arguments, values) else None
        finally:
            close_arguments(&arguments)

    @cython.critical_section
    def __len__(self):
        return len(self.programs)

    cdef object try_call(self, tuple values, frame=None):
        cdef Arguments arguments
        open_arguments(&arguments, len(values))
        try:
            if not read_arguments(&arguments, values):
                return None
            program = self.find(&arguments, values)
            if type(program) is Stage and (<Stage>program).unsettled:
                with cython.critical_section(self):
                    self.programs, self.last_key = {}, None
                program = self.find(&arguments, values)
            if type(program) is Control or type(program) is OpenForm:
                try:
                    if type(program) is OpenForm:
                        return (<OpenForm>program).run(&arguments, frame)
                    return (<Control>program).run(&arguments, frame, 0, NULL, NULL)
                except (ValueError, IndexError):
                    arbiter = (<Control>((<OpenForm>program).control if type(program) is OpenForm else program)).arbiter
                    if arbiter is None:
                        raise
                return arbiter.try_call(values, frame)
            if type(program) is Program:
                require((<Program>program).input_count == len(values), "its inputs")
                return (<Program>program).call(arguments.addresses)
            if type(program) is not Stage:
                return program(values)
            results = (<Stage>program).try_shortcut(arguments.addresses)
            return (<Stage>program).run(values, frame) if results is None else results
        finally:
            close_arguments(&arguments)

    @cython.critical_section
    cdef inline object find(self, Arguments *arguments, tuple values):
        if self.last_key is not None and has_key(arguments, self.last_key):
            return self.last_program
        key = PyBytes_FromStringAndSize(<char *>arguments.words, arguments.word_count * sizeof(intptr_t))
        program = self.programs.pop(key, None)
        if program is None:
            if self.open_forms is not None and (form := self.open_form_for(arguments, values, key)) is not None:
                return form
            program = self.specialise(arguments, values, key)
        # Freeing a program can run other threads, so the old ones go only once the new pair is in place.
        previous = self.last_program
        self.programs[key] = program
        self.last_key, self.last_program = key, program
        while len(self.programs) > MAX_PROGRAMS:
            del self.programs[next(iter(self.programs))]
        return program

    @cython.critical_section
    cdef object latest(self):
        return self.last_program

    cdef object specialise(self, Arguments *arguments, tuple values, bytes key):
        program = self.owner.specialise(signature_of(arguments))
        read_again(arguments, values, key)
        return program

    cdef OpenForm open_form_for(self, Arguments *arguments, tuple values, bytes key):
        """None if the signature is to have a program of its own."""
        cdef OpenForm form
        for form in self.open_forms:
            if form.serves(arguments):
                return None if form.is_tired_of(key) else form
        form = self.owner.open_form(signature_of(arguments), key)
        read_again(arguments, values, key)
        if form is not None:
            self.open_forms = (form, *self.open_forms[: MAX_OPEN_FORMS - 1])
        return form
