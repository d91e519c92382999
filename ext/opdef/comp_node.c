/* CompNode, the name of a device. Every accepted name means this CPU, so there is one instance. */
#include "opdef.h"

static PyObject *this_cpu, *this_cpu_name;

static const char *after_digits(const char *text) {
    while (*text >= '0' && *text <= '9') text++;
    return text;
}

/* MegEngine's spelling: "cpu" or "xpu", then a number or "x", then a colon and a stream. */
static bool names_this_cpu(PyObject *name) {
    if (!PyUnicode_IS_ASCII(name)) return false;
    const char *text = (const char *)PyUnicode_1BYTE_DATA(name), *end = text + PyUnicode_GET_LENGTH(name);
    if (strncmp(text, "cpu", 3) != 0 && strncmp(text, "xpu", 3) != 0) return false;
    text = text[3] == 'x' ? text + 4 : after_digits(text + 3);
    if (*text == ':' && after_digits(text + 1) > text + 1) text = after_digits(text + 1);
    return text == end;
}

PyObject *CompNode_convert(PyObject *value, const Site *site) {
    if (value == this_cpu) return Py_NewRef(this_cpu);
    if (!PyUnicode_Check(value)) return raise_wrong_type(site, "a CompNode or a str", value);
    if (names_this_cpu(value)) return Py_NewRef(this_cpu);
    return raise_at(site, PyExc_ValueError, "must be 'cpu', 'cpuN', 'cpux' or 'xpux', not %R: megaops runs on CPUs",
                    value);
}

static PyObject *CompNode_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"name", NULL};
    PyObject *name = this_cpu;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:CompNode", keywords, &name)) return NULL;
    Site site = {.owner = "CompNode", .parameter = "name"};
    return CompNode_convert(name, &site);
}

static PyObject *CompNode_richcompare(PyObject *self, PyObject *other, int comparison) {
    if ((comparison != Py_EQ && comparison != Py_NE) || (other != self && !PyUnicode_Check(other))) {
        Py_RETURN_NOTIMPLEMENTED;
    }
    return PyBool_FromLong((other == self || names_this_cpu(other)) == (comparison == Py_EQ));
}

static Py_hash_t CompNode_hash(PyObject *Py_UNUSED(self)) { return PyObject_Hash(this_cpu_name); }

static PyObject *CompNode_str(PyObject *Py_UNUSED(self)) { return Py_NewRef(this_cpu_name); }

static PyObject *CompNode_repr(PyObject *Py_UNUSED(self)) {
    return PyUnicode_FromFormat("CompNode(%R)", this_cpu_name);
}

static PyObject *CompNode_reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return Py_BuildValue("O(O)", Py_TYPE(self), this_cpu_name);
}

static PyMethodDef CompNode_methods[] = {
    {"__reduce__", CompNode_reduce, METH_NOARGS, NULL},
    {0},
};

PyTypeObject CompNode_Type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "megaops.CompNode",
    .tp_doc = "CompNode(name='cpu0')\n--\n\n"
              "A device. 'cpu', 'cpu0', 'xpux', 'cpu0:1' and the like all mean this CPU, and compare equal.",
    .tp_basicsize = sizeof(PyObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = CompNode_new,
    .tp_richcompare = CompNode_richcompare,
    .tp_hash = CompNode_hash,
    .tp_str = CompNode_str,
    .tp_repr = CompNode_repr,
    .tp_methods = CompNode_methods,
};

int CompNode_ready(void) {
    if (PyType_Ready(&CompNode_Type) < 0 || !(this_cpu_name = PyUnicode_InternFromString("cpu0"))) return -1;
    this_cpu = PyObject_New(PyObject, &CompNode_Type);
    return this_cpu ? 0 : -1;
}
