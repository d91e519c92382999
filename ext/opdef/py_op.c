/* PyOpBase, the base of ops written in Python.
 *
 * Compiled code depends on what `infer` read from the op. So that a change to any of it is noticed, a
 * thread can have the attributes that it reads from these ops logged.
 */
#include "opdef.h"

static _Thread_local PyObject *read_log;

PyObject *log_reads(PyObject *Py_UNUSED(module), PyObject *log) {
    if (log != Py_None && !PyList_CheckExact(log)) {
        Site site = {.owner = "log_reads", .parameter = "log"};
        return raise_wrong_type(&site, "a list or None", log);
    }
    PyObject *previous = read_log ? read_log : Py_NewRef(Py_None);
    read_log = log == Py_None ? NULL : Py_NewRef(log);
    return previous;
}

static PyObject *PyOpBase_getattro(PyObject *self, PyObject *name) {
    if (MO_UNLIKELY(read_log) && append_new(read_log, PyTuple_Pack(2, self, name)) < 0) return NULL;
    return PyObject_GenericGetAttr(self, name);
}

static PyObject *PyOpBase_infer(PyObject *self, PyObject *const *specs, Py_ssize_t count) {
    if (count > 0) return Py_NewRef(specs[0]);
    Site site = OpDef_site((OpDef *)self, NULL);
    return raise_at(&site, PyExc_TypeError, "has no input for its output to be like; define infer(self)");
}

static PyObject *PyOpBase_forward(PyObject *self, PyObject *Py_UNUSED(arrays)) {
    Site site = OpDef_site((OpDef *)self, NULL);
    return raise_at(&site, PyExc_NotImplementedError, "cannot run; define forward(self, *arrays)");
}

static PyObject *PyOpBase_repr(PyObject *self) {
    const char *name = short_type_name(Py_TYPE(self));
    PyObject *scope = OpDef_load((OpDef *)self, &((OpDef *)self)->scope);
    PyObject *text = PyUnicode_GET_LENGTH(scope) ? PyUnicode_FromFormat("<%s, scope %R>", name, scope)
                                                 : PyUnicode_FromFormat("<%s>", name);
    Py_DECREF(scope);
    return text;
}

/* Traced code holds a proxy for the op, which passes this call on like any other. */
static PyObject *PyOpBase_unwrapped(PyObject *self, PyObject *Py_UNUSED(unused)) { return Py_NewRef(self); }

static PyMethodDef PyOpBase_methods[] = {
    {"_unwrapped", PyOpBase_unwrapped, METH_NOARGS, NULL},
    {"infer", (PyCFunction)(void (*)(void))PyOpBase_infer, METH_FASTCALL,
     "infer($self, /, *specs)\n--\n\n"
     "Given an InputSpec for each input, return one for each output. By default there is one output, like "
     "the first input."},
    {"forward", PyOpBase_forward, METH_VARARGS,
     "forward($self, /, *arrays)\n--\n\n"
     "Given read-only arrays, return the output, or a tuple of them."},
    {0},
};

PyTypeObject PyOpBase_Type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "megaops.ops.PyOpBase",
    .tp_doc = "PyOpBase(scope='')\n--\n\n"
              "The base of ops written in Python. It is equal and hashed by identity.\n\n"
              "Define forward, and infer unless the output is like the first input. For a gradient, define\n"
              "backward(self, inputs, outputs, grads), which is traced and returns a gradient or None for each input.",
    .tp_base = &OpDef_Type,
    .tp_basicsize = sizeof(OpDef),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_getattro = PyOpBase_getattro,
    .tp_repr = PyOpBase_repr,
    .tp_methods = PyOpBase_methods,
};
