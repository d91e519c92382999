/* The module megaops._opdef. Its __all__ lists OpDef, PyOpBase and every op type, which megaops.ops imports;
 * PUBLIC_OPS lists those op types that the schema does not mark as internal. */
#include "opdef.h"

static PyMethodDef functions[] = {
    {"apply", (PyCFunction)(void (*)(void))apply, METH_FASTCALL,
     "apply($module, op, /, *inputs)\n--\n\n"
     "Run an op on arrays and return its outputs, always as a tuple."},
    {"set_runner_factory", set_runner_factory, METH_O,
     "set_runner_factory($module, factory, /)\n--\n\n"
     "Have ops run as factory(op)(*inputs), which must return a tuple. Return the previous factory or None.\n\n"
     "An op keeps the result of factory(op) until one of its attributes is set."},
    {"log_reads", log_reads, METH_O,
     "log_reads($module, log, /)\n--\n\n"
     "Append (op, name) to a list for each attribute that this thread reads from a PyOpBase, or stop if log is\n"
     "None. Return the previous list or None."},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "megaops._opdef",
    .m_doc = "The op types, their enums and CompNode.",
    .m_size = -1,
    .m_methods = functions,
};

static int add_op_types(PyObject *module) {
    int status = -1;
    PyObject *all = Py_BuildValue("[ss]", "OpDef", "PyOpBase"), *public_ops = PyList_New(0);
    if (!all || !public_ops) goto done;
    for (EnumSpec *const *spec = enum_specs; *spec; spec++) {
        if (Enum_make_type(*spec) < 0) goto done;
    }
    for (OpSpec *const *spec = op_specs; *spec; spec++) {
        if (BuiltinOp_make_type(*spec) < 0 || PyModule_AddType(module, (*spec)->type) < 0) goto done;
        const char *name = short_type_name((*spec)->type);
        if (append_new(all, PyUnicode_FromString(name)) < 0) goto done;
        if (!(*spec)->internal && append_new(public_ops, PyUnicode_FromString(name)) < 0) goto done;
    }
    if (PyModule_AddObjectRef(module, "__all__", all) < 0) goto done;
    status = PyModule_AddObjectRef(module, "PUBLIC_OPS", public_ops);

done:
    Py_XDECREF(public_ops);
    Py_XDECREF(all);
    return status;
}

PyMODINIT_FUNC PyInit__opdef(void) {
    if (Field_import_numpy() < 0 || OpDef_ready() < 0 || CompNode_ready() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &OpDef_Type) < 0 || PyModule_AddType(module, &CompNode_Type) < 0 ||
                   PyModule_AddType(module, &PyOpBase_Type) < 0 || add_op_types(module) < 0)) {
        Py_CLEAR(module);
    }
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0) Py_CLEAR(module);
#endif
    return module;
}
