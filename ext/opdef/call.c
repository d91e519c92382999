/* Calling an op.
 *
 * An op does not know how to compute. On its first call it asks the runner factory for a callable that
 * maps inputs to a tuple of outputs, and keeps that until one of its attributes changes.
 */
#include "opdef.h"

static PyObject *runner_factory; /* OpDef's type is its lock. */

PyObject *set_runner_factory(PyObject *Py_UNUSED(module), PyObject *factory) {
    if (!PyCallable_Check(factory)) {
        Site site = {.owner = "set_runner_factory", .parameter = "factory"};
        return raise_wrong_type(&site, "callable", factory);
    }
    PyObject *previous;
    Py_BEGIN_CRITICAL_SECTION(&OpDef_Type);
    previous = runner_factory ? runner_factory : Py_NewRef(Py_None);
    runner_factory = Py_NewRef(factory);
    Py_END_CRITICAL_SECTION();
    return previous;
}

static MO_COLD PyObject *make_runner(OpDef *op) {
    PyObject *factory, *runner;
    Py_BEGIN_CRITICAL_SECTION(&OpDef_Type);
    factory = Py_XNewRef(runner_factory);
    Py_END_CRITICAL_SECTION();
    if (!factory) {
        Site site = OpDef_site(op, NULL);
        return raise_at(&site, PyExc_RuntimeError, "cannot run before a runner factory is set");
    }
    Py_BEGIN_CRITICAL_SECTION(op);
    uint64_t version = op->version;
    runner = PyObject_CallOneArg(factory, (PyObject *)op);
    /* Other threads ran meanwhile. A runner made before their change serves this call only. */
    if (runner && op->version == version && !op->runner) op->runner = Py_NewRef(runner);
    Py_END_CRITICAL_SECTION();
    Py_DECREF(factory);
    return runner;
}

static MO_COLD PyObject *refuse_outputs(OpDef *op, PyObject *outputs) {
    Site site = OpDef_site(op, NULL);
    raise_at(&site, PyExc_TypeError, "its runner must return a tuple, not %s", Py_TYPE(outputs)->tp_name);
    Py_DECREF(outputs);
    return NULL;
}

static MO_COLD PyObject *refuse_keywords(OpDef *op) {
    Site site = OpDef_site(op, NULL);
    return raise_at(&site, PyExc_TypeError, "takes its inputs by position, not by keyword");
}

static inline PyObject *run(OpDef *op, PyObject *const *inputs, size_t nargsf) {
    /* The call owns a reference, since a setter may drop the op's while the runner is at work. */
    PyObject *runner = OpDef_load(op, &op->runner);
    if (MO_UNLIKELY(!runner) && !(runner = make_runner(op))) return NULL;
    PyObject *outputs = NULL;
    /* A runner may lead back to its op with no Python frame between, and vectorcall counts no depth. */
    if (!Py_EnterRecursiveCall(" while calling an op")) {
        outputs = PyObject_Vectorcall(runner, inputs, nargsf, NULL);
        Py_LeaveRecursiveCall();
    }
    Py_DECREF(runner);
    if (MO_UNLIKELY(outputs && !PyTuple_Check(outputs))) return refuse_outputs(op, outputs);
    return outputs;
}

static inline PyObject *unwrap_single(PyObject *outputs) {
    if (!outputs || PyTuple_GET_SIZE(outputs) != 1) return outputs;
    PyObject *output = Py_NewRef(PyTuple_GET_ITEM(outputs, 0));
    Py_DECREF(outputs);
    return output;
}

PyObject *OpDef_vectorcall(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames) {
    if (MO_UNLIKELY(kwnames && PyTuple_GET_SIZE(kwnames) > 0)) return refuse_keywords((OpDef *)self);
    return unwrap_single(run((OpDef *)self, args, nargsf));
}

/* Before Python 3.12, subclasses written in Python are called this way. */
PyObject *OpDef_call(PyObject *self, PyObject *args, PyObject *kwargs) {
    if (MO_UNLIKELY(kwargs && PyDict_GET_SIZE(kwargs) > 0)) return refuse_keywords((OpDef *)self);
    return unwrap_single(run((OpDef *)self, PySequence_Fast_ITEMS(args), (size_t)PyTuple_GET_SIZE(args)));
}

static MO_COLD PyObject *apply_other(PyObject *const *args, Py_ssize_t nargs) {
    Site site = {.owner = "apply", .parameter = "op"};
    if (nargs == 0) return raise_at(&site, PyExc_TypeError, "is missing");
    int is_proxy = PyObject_IsInstance(args[0], (PyObject *)&PyOpBase_Type);
    if (is_proxy <= 0) return is_proxy < 0 ? NULL : raise_wrong_type(&site, "an OpDef", args[0]);
    PyObject *op = PyObject_CallMethod(args[0], "_unwrapped", NULL), *outputs = NULL;
    if (op) {
        outputs = PyObject_TypeCheck(op, &OpDef_Type) ? run((OpDef *)op, args + 1, (size_t)(nargs - 1))
                                                      : raise_wrong_type(&site, "an OpDef", args[0]);
        Py_DECREF(op);
    }
    return outputs;
}

PyObject *apply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t nargs) {
    if (MO_UNLIKELY(nargs == 0 || !PyObject_TypeCheck(args[0], &OpDef_Type))) return apply_other(args, nargs);
    return run((OpDef *)args[0], args + 1, (size_t)(nargs - 1));
}
