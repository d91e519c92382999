/* OpDef, the abstract base of every op: a scope, and a place for the runner that call.c caches.
 *
 * It has no parameters, and is equal and hashed by identity. The types made from the schema
 * (builtin_op.c) and subclasses written in Python add the rest.
 */
#include "opdef.h"

static PyObject *no_scope;

OpDef *OpDef_alloc(PyTypeObject *type) {
    OpDef *op = (OpDef *)type->tp_alloc(type, 0);
    if (op) {
        op->vectorcall = OpDef_vectorcall;
        op->scope = Py_NewRef(no_scope);
    }
    return op;
}

void OpDef_drop_runner(OpDef *op) {
    op->version++;
    Py_CLEAR(op->runner);
}

void OpDef_store(OpDef *op, PyObject **member, PyObject *value) {
    PyObject *old;
    Py_BEGIN_CRITICAL_SECTION(op);
    old = *member;
    *member = value;
    OpDef_drop_runner(op);
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(old);
}

Site OpDef_site(OpDef *op, const char *parameter) {
    return (Site){.owner = short_type_name(Py_TYPE(op)), .op = op, .parameter = parameter};
}

int OpDef_refuse_delete(void) {
    PyErr_SetString(PyExc_TypeError, "Cannot delete the attribute");
    return -1;
}

/* NULL stands for a scope that was not given. */
PyObject *OpDef_convert_scope(OpDef *op, PyObject *value) {
    if (!value) return Py_NewRef(no_scope);
    if (PyUnicode_Check(value)) return PyUnicode_FromObject(value);
    Site site = OpDef_site(op, "scope");
    return raise_wrong_type(&site, "a str", value);
}

static int replace_scope(OpDef *op, PyObject *value) {
    PyObject *scope = OpDef_convert_scope(op, value);
    if (!scope) return -1;
    OpDef_store(op, &op->scope, scope);
    return 0;
}

static PyObject *OpDef_get_scope(PyObject *self, void *Py_UNUSED(closure)) {
    return OpDef_load((OpDef *)self, &((OpDef *)self)->scope);
}

static int OpDef_set_scope(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    return value ? replace_scope((OpDef *)self, value) : OpDef_refuse_delete();
}

static PyObject *OpDef_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(kwargs)) {
    if (type == &OpDef_Type) {
        PyErr_SetString(PyExc_TypeError, "OpDef is abstract: make one of its subtypes, such as Elemwise");
        return NULL;
    }
    return (PyObject *)OpDef_alloc(type);
}

static int OpDef_init(PyObject *self, PyObject *args, PyObject *kwargs) {
    static char *keywords[] = {"scope", NULL};
    PyObject *scope = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O:OpDef", keywords, &scope)) return -1;
    return replace_scope((OpDef *)self, scope);
}

int OpDef_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((OpDef *)self)->runner);
    return 0;
}

int OpDef_clear(PyObject *self) {
    OpDef_drop_runner((OpDef *)self);
    return 0;
}

void OpDef_dealloc(PyObject *self) {
    OpDef *op = (OpDef *)self;
    PyObject_GC_UnTrack(self);
    if (op->weak_references) PyObject_ClearWeakRefs(self);
    Py_CLEAR(op->runner);
    Py_CLEAR(op->scope);
    Py_TYPE(self)->tp_free(self);
}

/* Returns 1 and a new reference, 0 if there is no such attribute, or -1 on error. */
static int get_optional_attribute(PyObject *object, PyObject *name, PyObject **value) {
    *value = PyObject_GetAttr(object, name);
    if (*value) return 1;
    if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return -1;
    PyErr_Clear();
    return 0;
}

/* Adds what a Python subclass keeps in __slots__. */
static int add_slot_values(PyObject *self, PyObject *attributes) {
    if (PyType_HasFeature(Py_TYPE(self), Py_TPFLAGS_IMMUTABLETYPE)) return 0;
    PyObject *list_slots = import_from("copyreg", "_slotnames");
    PyObject *listed = list_slots ? PyObject_CallOneArg(list_slots, (PyObject *)Py_TYPE(self)) : NULL;
    PyObject *names = listed ? PySequence_Tuple(listed) : NULL;
    int status = names ? 0 : -1;
    for (Py_ssize_t i = 0; status >= 0 && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i), *value;
        status = get_optional_attribute(self, name, &value);
        if (status > 0) status = PyDict_SetItem(attributes, name, value);
        Py_XDECREF(value);
    }
    Py_XDECREF(names);
    Py_XDECREF(listed);
    Py_XDECREF(list_slots);
    return status;
}

PyObject *OpDef_getstate(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *state = NULL, *instance_dict = NULL;
    PyObject *scope = OpDef_get_scope(self, NULL);
    /* A frozen dataclass could not be given even an empty scope. */
    PyObject *attributes = PyUnicode_GET_LENGTH(scope) ? Py_BuildValue("{sO}", "scope", scope) : PyDict_New();
    PyObject *dict_name = attributes ? PyUnicode_InternFromString("__dict__") : NULL;
    if (dict_name && add_slot_values(self, attributes) >= 0 &&
        get_optional_attribute(self, dict_name, &instance_dict) >= 0) {
        state = PyTuple_Pack(2, instance_dict ? instance_dict : Py_None, attributes);
    }
    Py_XDECREF(instance_dict);
    Py_XDECREF(dict_name);
    Py_XDECREF(attributes);
    Py_DECREF(scope);
    return state;
}

/* Loading skips __init__, whose arguments a subclass may have changed, and sets attributes by name.
 * So a parameter that is newer than the pickle keeps its default. */
static PyObject *OpDef_reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *state = PyObject_CallMethod(self, "__getstate__", NULL);
    PyObject *create = state ? import_from("copyreg", "__newobj__") : NULL;
    PyObject *recipe = create ? Py_BuildValue("O(O)O", create, Py_TYPE(self), state) : NULL;
    Py_XDECREF(create);
    Py_XDECREF(state);
    return recipe;
}

static PyObject *OpDef_infer(PyObject *self, PyObject *specs) {
    PyObject *infer = import_from("megaops.lowering.inference", "infer_specs");
    PyObject *outputs = infer ? PyObject_CallFunctionObjArgs(infer, self, specs, NULL) : NULL;
    Py_XDECREF(infer);
    return outputs;
}

static PyMethodDef OpDef_methods[] = {
    {"infer", OpDef_infer, METH_VARARGS,
     "infer($self, /, *specs)\n--\n\n"
     "Given an InputSpec for each input, return a tuple with one for each output. Nothing is run.\n\n"
     "An input whose value matters, such as a shape, may be given as an array or a number."},
    {"__getstate__", OpDef_getstate, METH_NOARGS, NULL},
    {"__reduce__", OpDef_reduce, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef OpDef_getset[] = {
    {"scope", OpDef_get_scope, OpDef_set_scope, "A label for error messages. It plays no part in == or hash.", NULL},
    {0},
};

PyTypeObject OpDef_Type = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "megaops.ops.OpDef",
    .tp_doc = "OpDef(scope='')\n--\n\n"
              "The abstract base of every op.\n\n"
              "Calling an op on arrays returns its output, or a tuple unless it has exactly one.",
    .tp_basicsize = sizeof(OpDef),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = OpDef_new,
    .tp_init = OpDef_init,
    .tp_dealloc = OpDef_dealloc,
    .tp_traverse = OpDef_traverse,
    .tp_clear = OpDef_clear,
    .tp_call = OpDef_call,
    .tp_vectorcall_offset = offsetof(OpDef, vectorcall),
    .tp_weaklistoffset = offsetof(OpDef, weak_references),
    .tp_methods = OpDef_methods,
    .tp_getset = OpDef_getset,
};

int OpDef_ready(void) {
    no_scope = PyUnicode_FromString("");
    if (!no_scope || PyType_Ready(&OpDef_Type) < 0) return -1;
    return add_type_attribute(&OpDef_Type, "_fields", PyTuple_New(0));
}
