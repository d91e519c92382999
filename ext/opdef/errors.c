/* Messages for refused values, all of one form:
 *
 *     Subtensor in scope 'crop': parameter 'items'[0][1] must be a bool, not str
 */
#include "opdef.h"

const char *short_type_name(PyTypeObject *type) {
    const char *dot = strrchr(type->tp_name, '.');
    return dot ? dot + 1 : type->tp_name;
}

static PyObject *describe_subject(const Site *site) {
    if (!site->parameter) return PyUnicode_FromString("");
    switch (site->depth) {
    case 0:
        return PyUnicode_FromFormat("parameter '%s' ", site->parameter);
    case 1:
        return PyUnicode_FromFormat("parameter '%s'[%zd] ", site->parameter, site->path[0]);
    default:
        return PyUnicode_FromFormat("parameter '%s'[%zd][%zd] ", site->parameter, site->path[0], site->path[1]);
    }
}

PyObject *raise_at(const Site *site, PyObject *exception, const char *format, ...) {
    /* Formatting can run a value's __repr__, which could free the type's name. */
    PyObject *scope = site->op ? OpDef_load(site->op, &site->op->scope) : Py_XNewRef(site->scope);
    PyObject *owner = scope && PyUnicode_GET_LENGTH(scope) > 0
                          ? PyUnicode_FromFormat("%s in scope %R", site->owner, scope)
                          : PyUnicode_FromString(site->owner);
    Py_XDECREF(scope);
    if (!owner) return NULL;
    va_list arguments;
    va_start(arguments, format);
    PyObject *reason = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);

    PyObject *subject = reason ? describe_subject(site) : NULL;
    if (subject) PyErr_Format(exception, "%U: %U%U", owner, subject, reason);
    Py_XDECREF(subject);
    Py_XDECREF(reason);
    Py_DECREF(owner);
    return NULL;
}

PyObject *raise_wrong_type(const Site *site, const char *expected, PyObject *value) {
    return raise_at(site, PyExc_TypeError, "must be %s, not %s", expected, Py_TYPE(value)->tp_name);
}
