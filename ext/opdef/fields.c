/* The kinds of parameter: what each takes, and how it is stored, compared and shown.
 *
 * Stored values are exact ints, floats, strs and tuples, or objects with one instance for each value
 * (bools, enum members, dtypes, the CompNode, ufuncs). Lists are stored as tuples.
 */
#include "opdef.h"

#include <math.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/ufuncobject.h>

/* Lists have about an entry for each axis. The bound keeps range(10**12) from filling memory. */
#define MAX_LIST_LENGTH 1024

int Field_import_numpy(void) {
    return PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0 ? -1 : 0;
}

/* Swaps a pending TypeError for one that names the site. Any other exception passes through. */
static PyObject *reword_type_error(const Site *site, const char *expected, PyObject *value) {
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return NULL;
    PyErr_Clear();
    return raise_wrong_type(site, expected, value);
}

/* Numbers */

static bool is_bool(PyObject *value) { return PyBool_Check(value) || PyArray_IsScalar(value, Bool); }

static PyObject *convert_bool(PyObject *value, const Site *site) {
    if (PyBool_Check(value)) return Py_NewRef(value);
    if (PyArray_IsScalar(value, Bool)) return PyBool_FromLong(PyArrayScalar_VAL(value, Bool));
    return raise_wrong_type(site, "a bool", value);
}

static PyObject *to_exact_int(PyObject *value, const Site *site) {
    if (is_bool(value)) return raise_wrong_type(site, "an int", value);
    PyObject *number = PyNumber_Index(value);
    return number ? number : reword_type_error(site, "an int", value);
}

/* Releases `number`. */
static PyObject *refuse_range(const Site *site, long long min, unsigned long long max, PyObject *number) {
    /* Python refuses to print an int of thousands of digits. */
    PyObject *bits = PyObject_CallMethod(number, "bit_length", NULL);
    if (bits && PyLong_AsSsize_t(bits) > 128) {
        raise_at(site, PyExc_ValueError, "must be from %lld to %llu, not an int of %S bits", min, max, bits);
    } else if (bits) {
        raise_at(site, PyExc_ValueError, "must be from %lld to %llu, not %S", min, max, number);
    }
    Py_XDECREF(bits);
    Py_DECREF(number);
    return NULL;
}

static PyObject *convert_int(const FieldSpec *field, PyObject *value, const Site *site) {
    PyObject *number = to_exact_int(value, site);
    if (!number) return NULL;
    int overflow;
    long long n = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (!overflow && field->min <= n && n <= field->max) return number;
    return refuse_range(site, field->min, (unsigned long long)field->max, number);
}

static PyObject *convert_uint64(PyObject *value, const Site *site) {
    PyObject *number = to_exact_int(value, site);
    if (!number || PyLong_AsUnsignedLongLong(number) != (unsigned long long)-1 || !PyErr_Occurred()) return number;
    PyErr_Clear();
    return refuse_range(site, 0, UINT64_MAX, number);
}

static PyObject *convert_float(PyObject *value, const Site *site) {
    bool is_real = PyFloat_Check(value) || PyLong_Check(value) || PyArray_IsScalar(value, Floating) ||
                   PyArray_IsScalar(value, Integer);
    if (!is_real || is_bool(value)) return raise_wrong_type(site, "a float", value);
    double number = PyFloat_AsDouble(value);
    if (number == -1.0 && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return reword_type_error(site, "a float", value);
        PyErr_Clear();
        return raise_at(site, PyExc_ValueError, "must be a float, not an int too large for one");
    }
    /* With one NaN, floats can compare and hash by their bits. */
    return PyFloat_FromDouble(isnan(number) ? (double)NAN : number);
}

static uint64_t float_bits(PyObject *stored) {
    double number = PyFloat_AS_DOUBLE(stored);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

/* Text */

static PyObject *convert_str(PyObject *value, const Site *site) {
    return PyUnicode_Check(value) ? PyUnicode_FromObject(value) : raise_wrong_type(site, "a str", value);
}

/* NumPy's objects */

static PyObject *convert_dtype(PyObject *value, const Site *site) {
    static const int supported[] = {
        NPY_BOOL,   NPY_INT8,   NPY_INT16,   NPY_INT32,   NPY_INT64,   NPY_UINT8,     NPY_UINT16,
        NPY_UINT32, NPY_UINT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64, NPY_COMPLEX64, NPY_COMPLEX128,
    };
    if (value == Py_None) return Py_NewRef(value);
    PyArray_Descr *dtype;
    if (!PyArray_DescrConverter(value, &dtype)) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_ValueError) &&
            !PyErr_ExceptionMatches(PyExc_SyntaxError)) {
            return NULL;
        }
        PyErr_Clear();
        if (!PyUnicode_Check(value)) return raise_wrong_type(site, "a dtype or None", value);
        return raise_at(site, PyExc_TypeError, "must be a dtype or None, not %R", value);
    }
    if (PyTypeNum_ISNUMBER(dtype->type_num) && PyArray_ISNBO(dtype->byteorder) && !PyDataType_HASFIELDS(dtype)) {
        /* Going by equivalence gives aliases, such as long and long long, one stored object. */
        for (size_t i = 0; i < sizeof supported / sizeof *supported; i++) {
            if (PyArray_EquivTypenums(dtype->type_num, supported[i])) {
                Py_DECREF(dtype);
                return (PyObject *)PyArray_DescrFromType(supported[i]);
            }
        }
    }
    raise_at(site, PyExc_TypeError,
             "must be bool, an integer dtype, float16/32/64 or complex64/128 in native byte order, not %S", dtype);
    Py_DECREF(dtype);
    return NULL;
}

static PyObject *convert_ufunc(PyObject *value, const Site *site) {
    if (!PyObject_TypeCheck(value, &PyUFunc_Type)) return raise_wrong_type(site, "a NumPy ufunc", value);
    const PyUFuncObject *ufunc = (PyUFuncObject *)value;
    if (!ufunc->core_enabled) return Py_NewRef(value);
    return raise_at(site, PyExc_ValueError, "must be an elementwise ufunc, not %s with signature %s", ufunc->name,
                    ufunc->core_signature);
}

/* Not every ufunc has __module__, so look for it in the usual places. */
static PyObject *ufunc_source(PyObject *ufunc) {
    static const struct {
        const char *module, *prefix;
    } homes[] = {{"numpy", "np"}, {"scipy.special", "scipy.special"}};
    const char *name = ((PyUFuncObject *)ufunc)->name;
    for (size_t i = 0; name && i < sizeof homes / sizeof *homes; i++) {
        PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), homes[i].module);
        if (module && PyModule_Check(module) && PyDict_GetItemString(PyModule_GetDict(module), name) == ufunc) {
            return PyUnicode_FromFormat("%s.%s", homes[i].prefix, name);
        }
    }
    return PyObject_Repr(ufunc);
}

/* Lists */

static PyObject *convert_sequence(const FieldSpec *field, PyObject *value, const Site *site);

static PyObject *convert_item(const FieldSpec *field, PyObject *item, const Site *site) {
    if (field->kind == FIELD_INT_LIST) return convert_int(field, item, site);
    if (site->depth == 1) return convert_sequence(field, item, site);
    bool takes_bool = field->kind == FIELD_TUPLE_LIST && field->columns[site->path[1]] == 'b';
    return takes_bool ? convert_bool(item, site) : convert_int(field, item, site);
}

/* Converts the list itself at depth 0, and one of its tuples or lists at depth 1. */
static PyObject *convert_sequence(const FieldSpec *field, PyObject *value, const Site *site) {
    if (!PySequence_Check(value) || PyUnicode_Check(value) || PyBytes_Check(value) || PyByteArray_Check(value)) {
        return raise_wrong_type(site, "a sequence", value);
    }
    Py_ssize_t length = PySequence_Size(value);
    if (length < 0 && !PyErr_ExceptionMatches(PyExc_OverflowError)) return reword_type_error(site, "a sequence", value);
    if (length < 0 || length > MAX_LIST_LENGTH) {
        PyErr_Clear();
        return raise_at(site, PyExc_ValueError, "must have at most %d items, but has more", MAX_LIST_LENGTH);
    }
    if (field->kind == FIELD_TUPLE_LIST && site->depth == 1 && (size_t)length != strlen(field->columns)) {
        return raise_at(site, PyExc_ValueError, "must have %zu items, not %zd", strlen(field->columns), length);
    }

    /* Items are gathered in a list: their own code may run, and must not find a half-filled tuple. */
    PyObject *items = PyList_New(0);
    Site item_site = *site;
    item_site.depth++;
    for (Py_ssize_t i = 0; items && i < length; i++) {
        item_site.path[site->depth] = i;
        PyObject *item = PySequence_GetItem(value, i);
        if (!item || append_new(items, convert_item(field, item, &item_site)) < 0) Py_CLEAR(items);
        Py_XDECREF(item);
    }
    if (items) Py_SETREF(items, PyList_AsTuple(items));
    return items;
}

/* Every kind */

static bool is_list(const FieldSpec *field) {
    return field->kind == FIELD_INT_LIST || field->kind == FIELD_TUPLE_LIST || field->kind == FIELD_NESTED_LIST;
}

PyObject *Field_convert(const FieldSpec *field, PyObject *value, const Site *site) {
    switch (field->kind) {
    case FIELD_ENUM:
        return Enum_convert(field->enumeration, value, site);
    case FIELD_INT:
        return convert_int(field, value, site);
    case FIELD_UINT64:
        return convert_uint64(value, site);
    case FIELD_FLOAT:
        return convert_float(value, site);
    case FIELD_BOOL:
        return convert_bool(value, site);
    case FIELD_STR:
        return convert_str(value, site);
    case FIELD_DTYPE:
        return convert_dtype(value, site);
    case FIELD_COMP_NODE:
        return value == Py_None ? Py_NewRef(value) : CompNode_convert(value, site);
    case FIELD_INT_LIST:
    case FIELD_TUPLE_LIST:
    case FIELD_NESTED_LIST:
        return convert_sequence(field, value, site);
    case FIELD_UFUNC:
        return convert_ufunc(value, site);
    }
    Py_UNREACHABLE();
}

PyObject *Field_read(const FieldSpec *field, PyObject *stored) {
    PyObject *value = is_list(field) ? PySequence_List(stored) : Py_NewRef(stored);
    for (Py_ssize_t i = 0; value && field->kind == FIELD_NESTED_LIST && i < PyTuple_GET_SIZE(stored); i++) {
        PyObject *inner = PySequence_List(PyTuple_GET_ITEM(stored, i));
        if (!inner || PyList_SetItem(value, i, inner) < 0) Py_CLEAR(value);
    }
    return value;
}

/* Python source that the constructor would take for this value. */
PyObject *Field_source(const FieldSpec *field, PyObject *stored) {
    if (field->kind == FIELD_ENUM) return Enum_source(stored);
    if (field->kind == FIELD_UFUNC) return ufunc_source(stored);
    if (field->kind == FIELD_FLOAT && !isfinite(PyFloat_AS_DOUBLE(stored))) {
        return PyUnicode_FromFormat("float('%R')", stored);
    }
    if ((field->kind == FIELD_DTYPE || field->kind == FIELD_COMP_NODE) && stored != Py_None) {
        return PyUnicode_FromFormat("'%S'", stored);
    }
    PyObject *value = Field_read(field, stored);
    if (value) Py_SETREF(value, PyObject_Repr(value));
    return value;
}

int Field_equal(const FieldSpec *field, PyObject *left, PyObject *right) {
    if (left == right) return 1;
    if (!left || !right) return 0;
    if (field->kind == FIELD_FLOAT) return float_bits(left) == float_bits(right);
    if (field->kind == FIELD_INT || field->kind == FIELD_UINT64 || field->kind == FIELD_STR || is_list(field)) {
        return PyObject_RichCompareBool(left, right, Py_EQ);
    }
    return 0;
}

Py_hash_t Field_hash(const FieldSpec *field, PyObject *stored) {
    if (field->kind != FIELD_FLOAT) return PyObject_Hash(stored);
    uint64_t bits = float_bits(stored);
    return (Py_hash_t)((size_t)(bits ^ bits >> 32) >> 1);
}

static PyObject *parse_default(const FieldSpec *field) {
    switch (field->default_kind) {
    case DEFAULT_TRUE:
    case DEFAULT_FALSE:
        return PyBool_FromLong(field->default_kind == DEFAULT_TRUE);
    case DEFAULT_EMPTY:
        return PyTuple_New(0);
    case DEFAULT_INT:
        return PyLong_FromString(field->default_text, NULL, 10);
    case DEFAULT_FLOAT:
        return PyObject_CallFunction((PyObject *)&PyFloat_Type, "s", field->default_text);
    case DEFAULT_STR:
        return PyUnicode_FromString(field->default_text);
    default:
        Py_RETURN_NONE;
    }
}

int Field_ready(FieldSpec *field, const char *owner) {
    field->key = PyUnicode_InternFromString(field->name);
    if (!field->key) return -1;
    if (field->default_kind == DEFAULT_REQUIRED) return 0;
    PyObject *value = parse_default(field);
    if (!value) return -1;
    Site site = {.owner = owner, .parameter = field->name};
    field->default_value = Field_convert(field, value, &site);
    Py_DECREF(value);
    return field->default_value ? 0 : -1;
}
