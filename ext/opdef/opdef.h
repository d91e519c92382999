/* The op types of megaops._opdef.
 *
 * The generator turns the schema into the tables declared here, and hand-written code builds one
 * Python type from each row. A parameter is checked once, when it is set, and kept as an immutable
 * object of an exact type, so reading, comparing and hashing an op run no code of the caller's.
 * Without a GIL, an op's critical section guards what it points to.
 */
#ifndef MO_OPDEF_H
#define MO_OPDEF_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(op) {
#define Py_END_CRITICAL_SECTION() }
#define Py_BEGIN_CRITICAL_SECTION2(a, b) {
#define Py_END_CRITICAL_SECTION2() }
#endif

#define MO_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define MO_COLD __attribute__((cold, noinline))
#define MO_MAX_FIELDS 32 /* The generator holds the schema to this. */

/* Tables */

typedef struct {
    const char *qualname; /* "Elemwise.Mode" */
    const char *name;     /* "Mode" */
    const char *doc;
    bool bit_combined; /* Member i has the value 1 << i if so, else i. */
    int member_count;
    const char *const *members;

    /* Filled in at import. */
    PyTypeObject *type;
    PyObject *by_value; /* A tuple of every instance, with each combination of bits. */
    PyObject *by_name;  /* A dict keyed by upper-case name. */
} EnumSpec;

typedef enum {
    FIELD_ENUM,
    FIELD_INT,
    FIELD_UINT64,
    FIELD_FLOAT,
    FIELD_BOOL,
    FIELD_STR,
    FIELD_DTYPE,
    FIELD_COMP_NODE,
    FIELD_INT_LIST,
    FIELD_TUPLE_LIST,
    FIELD_NESTED_LIST,
    FIELD_UFUNC,
} FieldKind;

typedef enum {
    DEFAULT_REQUIRED,
    DEFAULT_NONE,
    DEFAULT_TRUE,
    DEFAULT_FALSE,
    DEFAULT_EMPTY,
    DEFAULT_INT,
    DEFAULT_FLOAT,
    DEFAULT_STR,
} DefaultKind;

typedef struct {
    const char *name;
    const char *doc;
    int index; /* Its position among the op's parameters. */
    FieldKind kind;
    DefaultKind default_kind;
    const char *default_text; /* For an int, a float or a str. */
    int64_t min, max;         /* For each int in the value. */
    EnumSpec *enumeration;
    const char *columns; /* For a list of tuples: 'i' for each int and 'b' for each bool. */

    /* Filled in at import. */
    PyObject *key;           /* The name, interned. */
    PyObject *default_value; /* NULL if the parameter is required. */
} FieldSpec;

typedef struct {
    const char *type_name; /* "megaops.ops.Elemwise" */
    const char *doc;
    bool internal;
    int field_count;
    FieldSpec *fields;

    /* Filled in at import. */
    PyTypeObject *type;
} OpSpec;

/* Both lists end with NULL. */
extern EnumSpec *const enum_specs[];
extern OpSpec *const op_specs[];

typedef struct OpDef OpDef;

/* errors.c */

/* Where a value was going, for the message if it is refused. */
typedef struct {
    const char *owner;     /* The op or other type that takes the value. */
    OpDef *op;             /* If not NULL, the message gives its scope. */
    PyObject *scope;       /* Otherwise this one, if not NULL. */
    const char *parameter; /* NULL if the fault is not in one parameter. */
    int depth;             /* How many of `path` lead from the parameter to the value. */
    Py_ssize_t path[2];
} Site;

const char *short_type_name(PyTypeObject *type);
/* These return NULL. `format` is PyUnicode_FromFormat's and continues "Op: parameter 'name' ". */
PyObject *raise_at(const Site *site, PyObject *exception, const char *format, ...);
PyObject *raise_wrong_type(const Site *site, const char *expected, PyObject *value);

/* opdef.c */

struct OpDef {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *runner; /* NULL until the first call after a change. */
    uint64_t version; /* Counts changes. */
    PyObject *scope;  /* An exact str. */
    PyObject *weak_references;
};

extern PyTypeObject OpDef_Type;

/* A new reference to what one of the op's members holds, or NULL. */
static inline PyObject *OpDef_load(OpDef *op, PyObject **member) {
    PyObject *value;
    (void)op;
    Py_BEGIN_CRITICAL_SECTION(op);
    value = Py_XNewRef(*member);
    Py_END_CRITICAL_SECTION();
    return value;
}

int OpDef_ready(void);
OpDef *OpDef_alloc(PyTypeObject *type);
int OpDef_traverse(PyObject *self, visitproc visit, void *arg);
int OpDef_clear(PyObject *self);
void OpDef_dealloc(PyObject *self);
/* Call after every change, in its critical section. It may run arbitrary code, so the op must be whole by then. */
void OpDef_drop_runner(OpDef *op);
/* Changes one of the op's members, taking over the reference to `value`. */
void OpDef_store(OpDef *op, PyObject **member, PyObject *value);
Site OpDef_site(OpDef *op, const char *parameter);
PyObject *OpDef_convert_scope(OpDef *op, PyObject *value);
int OpDef_refuse_delete(void);
/* The state that pickle and copy restore: (__dict__ or None, a dict of attributes to set). */
PyObject *OpDef_getstate(PyObject *self, PyObject *unused);

/* call.c */

PyObject *OpDef_call(PyObject *self, PyObject *args, PyObject *kwargs);
PyObject *OpDef_vectorcall(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames);
PyObject *apply(PyObject *module, PyObject *const *args, Py_ssize_t nargs);
PyObject *set_runner_factory(PyObject *module, PyObject *factory);

/* py_op.c */

extern PyTypeObject PyOpBase_Type;

PyObject *log_reads(PyObject *module, PyObject *log);

/* builtin_op.c */

int BuiltinOp_make_type(OpSpec *spec);

/* fields.c */

int Field_import_numpy(void);
int Field_ready(FieldSpec *field, const char *owner);
/* Checks `value` and returns it in stored form, which the other functions take. */
PyObject *Field_convert(const FieldSpec *field, PyObject *value, const Site *site);
PyObject *Field_read(const FieldSpec *field, PyObject *stored);
PyObject *Field_source(const FieldSpec *field, PyObject *stored);
int Field_equal(const FieldSpec *field, PyObject *left, PyObject *right);
Py_hash_t Field_hash(const FieldSpec *field, PyObject *stored);

/* enums.c */

int Enum_make_type(EnumSpec *spec);
PyObject *Enum_convert(const EnumSpec *spec, PyObject *value, const Site *site);
PyObject *Enum_source(PyObject *member);

/* comp_node.c */

extern PyTypeObject CompNode_Type;

int CompNode_ready(void);
PyObject *CompNode_convert(PyObject *value, const Site *site);

/* Helpers */

/* Adds an attribute to an immutable type, taking over the reference to `value`, which may be NULL. */
static inline int add_type_attribute(PyTypeObject *type, const char *name, PyObject *value) {
    int status = value ? PyDict_SetItemString(type->tp_dict, name, value) : -1;
    Py_XDECREF(value);
    PyType_Modified(type);
    return status;
}

/* Appends to a list, taking over the reference to `item`, which may be NULL. */
static inline int append_new(PyObject *list, PyObject *item) {
    int status = item ? PyList_Append(list, item) : -1;
    Py_XDECREF(item);
    return status;
}

static inline PyObject *join_strings(const char *separator, PyObject *strings) {
    PyObject *glue = PyUnicode_FromString(separator);
    PyObject *joined = glue ? PyUnicode_Join(glue, strings) : NULL;
    Py_XDECREF(glue);
    return joined;
}

static inline PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *attribute = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return attribute;
}

#endif
