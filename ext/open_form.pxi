# Control code that serves every signature of a pattern. See megaops/compiler/open_lengths.py.

cdef enum:
    MAX_UNKNOWNS = 64
    MAX_COUNTED_KEYS = 1024


@cython.final
cdef class OpenForm:
    """`pattern` has each word of a key as (factor, *unknowns), which stands for their product.

    An unknown is first met alone, in the order of `unknowns`, which has (register, least, most) for each.
    A signature that has come `patience` times is worth a program of its own.
    """

    cdef readonly Control control
    cdef Layout memory
    cdef intptr_t *pattern  # for each word, the number of its unknowns, its factor, and those
    cdef intptr_t *unknowns
    cdef Py_ssize_t word_count, unknown_count, patience
    cdef dict calls

    def __cinit__(self, Control control not None, tuple pattern not None, tuple unknowns not None, Py_ssize_t patience):
        cdef Py_ssize_t known = 0
        self.control, self.patience, self.calls, self.memory = control, patience, {}, Layout()
        self.word_count, self.unknown_count = len(pattern), len(unknowns)
        flat = []
        for factor, *used in pattern:
            known += used == [known] and factor > 0
            require(all([type(unknown) is int and 0 <= unknown < known for unknown in used]), "a pattern")
            flat += [len(used), factor, *used]
        require(known == len(unknowns) <= MAX_UNKNOWNS, "a pattern")
        self.pattern = self.memory.words(tuple(flat))
        self.unknowns = self.memory.words(tuple([x for register, least, most in unknowns for x in (register, least, most)]))
        for known in range(len(unknowns)):
            require(0 <= self.unknowns[3 * known] < control.layout.control.register_count, "an unknown's register")

    cdef bint solve(self, const Arguments *arguments, intptr_t *values) noexcept:
        """Whether the key has the pattern. If so, `values` are those of the unknowns."""
        cdef const intptr_t *term = self.pattern
        cdef intptr_t product
        cdef Py_ssize_t known = 0, i, k
        if arguments.word_count != self.word_count:
            return False
        for i in range(self.word_count):
            if term[0] == 1 and term[2] == known:
                values[known] = arguments.words[i] // term[1]
                if not self.unknowns[3 * known + 1] <= values[known] <= self.unknowns[3 * known + 2]:
                    return False
                known += 1
            product = term[1]
            for k in range(term[0]):
                product *= values[term[2 + k]]
            if product != arguments.words[i]:
                return False
            term += 2 + term[0]
        return True

    cdef bint serves(self, const Arguments *arguments) except -1:
        cdef intptr_t values[MAX_UNKNOWNS]
        return self.solve(arguments, values)

    cdef bint is_tired_of(self, bytes key) except -1:
        cdef Py_ssize_t calls = self.calls.pop(key, 0) + 1
        if len(self.calls) == MAX_COUNTED_KEYS:
            self.calls.clear()
        if calls <= self.patience:
            self.calls[key] = calls
        return calls > self.patience

    cdef tuple run(self, const Arguments *arguments, frame):
        cdef intptr_t values[MAX_UNKNOWNS]
        require(self.solve(arguments, values), "its inputs")
        return self.control.run(arguments, frame, self.unknown_count, self.unknowns, values)
