/* The op types of the schema. They share this code, and differ only in their row of the table. */
#include "opdef.h"

typedef struct {
    OpDef base;
    const OpSpec *spec;
    PyObject *values[]; /* One for each field. Only a required one is NULL, until __init__ runs. */
} BuiltinOp;

static const OpSpec *find_spec(PyTypeObject *type) {
    for (; type; type = type->tp_base) {
        for (OpSpec *const *spec = op_specs; *spec; spec++) {
            if ((*spec)->type == type) return *spec;
        }
    }
    return NULL;
}

/* Life cycle */

static PyObject *BuiltinOp_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(kwargs)) {
    const OpSpec *spec = find_spec(type);
    if (!spec) return PyErr_Format(PyExc_TypeError, "%s does not derive from a built-in op", type->tp_name);
    BuiltinOp *op = (BuiltinOp *)OpDef_alloc(type);
    if (!op) return NULL;
    op->spec = spec;
    for (int i = 0; i < spec->field_count; i++) op->values[i] = Py_XNewRef(spec->fields[i].default_value);
    return (PyObject *)op;
}

static int BuiltinOp_traverse(PyObject *self, visitproc visit, void *arg) {
    BuiltinOp *op = (BuiltinOp *)self;
    Py_VISIT(Py_TYPE(self));
    for (int i = 0; op->spec && i < op->spec->field_count; i++) Py_VISIT(op->values[i]);
    return OpDef_traverse(self, visit, arg);
}

static void BuiltinOp_dealloc(PyObject *self) {
    BuiltinOp *op = (BuiltinOp *)self;
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    for (int i = 0; i < op->spec->field_count; i++) Py_CLEAR(op->values[i]);
    OpDef_dealloc(self);
    Py_DECREF(type);
}

/* __init__ */

/* The scope comes after the fields. Returns -1 for an unknown keyword. */
static int find_argument(const OpSpec *spec, PyObject *keyword) {
    if (!PyUnicode_Check(keyword)) return -1;
    for (int i = 0; i < spec->field_count; i++) {
        if (PyUnicode_Compare(keyword, spec->fields[i].key) == 0) return i;
    }
    return PyUnicode_CompareWithASCIIString(keyword, "scope") == 0 ? spec->field_count : -1;
}

static void refuse_keyword(BuiltinOp *op, const Site *site, PyObject *keyword) {
    PyObject *names = PyObject_GetAttrString((PyObject *)op->spec->type, "_fields");
    if (names) raise_at(site, PyExc_TypeError, "has no parameter %R; it takes %R and 'scope'", keyword, names);
    Py_XDECREF(names);
}

/* Sorts the arguments into `given`, as new references, which the caller releases even on failure. */
static int bind_arguments(BuiltinOp *op, PyObject *args, PyObject *kwargs, PyObject **given) {
    Site site = {.owner = short_type_name(Py_TYPE(op))};
    Py_ssize_t count = PyTuple_GET_SIZE(args), limit = op->spec->field_count + 1;
    if (count > limit) {
        raise_at(&site, PyExc_TypeError, "takes at most %zd arguments, counting the scope, not %zd", limit, count);
        return -1;
    }
    for (Py_ssize_t i = 0; i < count; i++) given[i] = Py_NewRef(PyTuple_GET_ITEM(args, i));

    PyObject *keyword, *value;
    for (Py_ssize_t position = 0; kwargs && PyDict_Next(kwargs, &position, &keyword, &value);) {
        int index = find_argument(op->spec, keyword);
        if (index < 0) {
            refuse_keyword(op, &site, keyword);
            return -1;
        }
        if (given[index]) {
            raise_at(&site, PyExc_TypeError, "parameter %R was given twice", keyword);
            return -1;
        }
        given[index] = Py_NewRef(value);
    }
    return 0;
}

static int BuiltinOp_init(PyObject *self, PyObject *args, PyObject *kwargs) {
    BuiltinOp *op = (BuiltinOp *)self;
    int count = op->spec->field_count, status = -1;
    PyObject *given[MO_MAX_FIELDS + 1] = {0}, *values[MO_MAX_FIELDS + 1] = {0};

    /* Everything is checked before anything is stored, so a refusal changes nothing. */
    if (bind_arguments(op, args, kwargs, given) < 0) goto done;
    PyObject *scope = values[count] = OpDef_convert_scope(&op->base, given[count]);
    if (!scope) goto done;
    for (int i = 0; i < count; i++) {
        const FieldSpec *field = &op->spec->fields[i];
        Site site = {.owner = short_type_name(op->spec->type), .scope = scope, .parameter = field->name};
        if (given[i]) {
            values[i] = Field_convert(field, given[i], &site);
        } else if (field->default_value) {
            values[i] = Py_NewRef(field->default_value);
        } else {
            raise_at(&site, PyExc_TypeError, "is required");
        }
        if (!values[i]) goto done;
    }

    Py_BEGIN_CRITICAL_SECTION(self);
    for (int i = 0; i <= count; i++) {
        PyObject **slot = i < count ? &op->values[i] : &op->base.scope;
        PyObject *old = *slot;
        *slot = values[i];
        values[i] = old;
    }
    OpDef_drop_runner(&op->base);
    Py_END_CRITICAL_SECTION();
    status = 0;

done:
    for (int i = 0; i <= count; i++) {
        Py_XDECREF(given[i]);
        Py_XDECREF(values[i]);
    }
    return status;
}

/* Attributes */

static MO_COLD PyObject *refuse_unset_field(BuiltinOp *op, const FieldSpec *field) {
    Site site = OpDef_site(&op->base, field->name);
    return raise_at(&site, PyExc_AttributeError, "has no value, since __init__ never ran");
}

static PyObject *BuiltinOp_get_field(PyObject *self, void *closure) {
    BuiltinOp *op = (BuiltinOp *)self;
    const FieldSpec *field = closure;
    PyObject *stored = OpDef_load(&op->base, &op->values[field->index]);
    if (MO_UNLIKELY(!stored)) return refuse_unset_field(op, field);
    PyObject *value = Field_read(field, stored);
    Py_DECREF(stored);
    return value;
}

static int BuiltinOp_set_field(PyObject *self, PyObject *value, void *closure) {
    if (!value) return OpDef_refuse_delete();
    BuiltinOp *op = (BuiltinOp *)self;
    const FieldSpec *field = closure;
    /* Converting may run the value's own code, which could rebind the scope. */
    PyObject *scope = OpDef_load(&op->base, &op->base.scope);
    Site site = {.owner = short_type_name(op->spec->type), .scope = scope, .parameter = field->name};
    PyObject *stored = Field_convert(field, value, &site);
    Py_DECREF(scope);
    if (!stored) return -1;
    OpDef_store(&op->base, &op->values[field->index], stored);
    return 0;
}

/* Value semantics */

static PyObject *BuiltinOp_richcompare(PyObject *self, PyObject *other, int comparison) {
    if ((comparison != Py_EQ && comparison != Py_NE) || Py_TYPE(self) != Py_TYPE(other)) Py_RETURN_NOTIMPLEMENTED;
    BuiltinOp *left = (BuiltinOp *)self, *right = (BuiltinOp *)other;
    int equal = 1;
    Py_BEGIN_CRITICAL_SECTION2(self, other);
    for (int i = 0; equal > 0 && i < left->spec->field_count; i++) {
        equal = Field_equal(&left->spec->fields[i], left->values[i], right->values[i]);
    }
    Py_END_CRITICAL_SECTION2();
    return equal < 0 ? NULL : PyBool_FromLong(equal == (comparison == Py_EQ));
}

static Py_hash_t BuiltinOp_hash(PyObject *self) {
    BuiltinOp *op = (BuiltinOp *)self;
    uint64_t mixed = (uintptr_t)op->spec >> 3;
    for (int i = 0; i < op->spec->field_count; i++) {
        PyObject *stored = OpDef_load(&op->base, &op->values[i]);
        Py_hash_t hash = stored ? Field_hash(&op->spec->fields[i], stored) : 0;
        Py_XDECREF(stored);
        if (hash == -1) return -1;
        /* An odd multiplier carries low bits up, and the shift brings high bits down for dicts. */
        mixed = (mixed ^ (uint64_t)hash) * UINT64_C(0x9E3779B97F4A7C15);
        mixed ^= mixed >> 32;
    }
    return (Py_hash_t)mixed == -1 ? -2 : (Py_hash_t)mixed;
}

/* Releases `stored`. */
static PyObject *format_argument(const FieldSpec *field, PyObject *stored) {
    PyObject *source = Field_source(field, stored);
    PyObject *argument = source ? PyUnicode_FromFormat("%s=%U", field->name, source) : NULL;
    Py_XDECREF(source);
    Py_DECREF(stored);
    return argument;
}

static PyObject *BuiltinOp_repr(PyObject *self) {
    BuiltinOp *op = (BuiltinOp *)self;
    PyObject *arguments = PyList_New(0), *joined = NULL, *result = NULL;
    if (!arguments) return NULL;
    PyObject *scope = OpDef_load(&op->base, &op->base.scope);
    for (int i = 0; i < op->spec->field_count; i++) {
        PyObject *stored = OpDef_load(&op->base, &op->values[i]);
        if (stored && append_new(arguments, format_argument(&op->spec->fields[i], stored)) < 0) goto done;
    }
    if (PyUnicode_GET_LENGTH(scope) && append_new(arguments, PyUnicode_FromFormat("scope=%R", scope)) < 0) goto done;
    joined = join_strings(", ", arguments);
    if (joined) result = PyUnicode_FromFormat("%s(%U)", short_type_name(Py_TYPE(self)), joined);

done:
    Py_XDECREF(joined);
    Py_DECREF(scope);
    Py_DECREF(arguments);
    return result;
}

/* pickle and copy */

static PyObject *BuiltinOp_getstate(PyObject *self, PyObject *Py_UNUSED(unused)) {
    BuiltinOp *op = (BuiltinOp *)self;
    PyObject *state = OpDef_getstate(self, NULL);
    for (int i = 0; state && i < op->spec->field_count; i++) {
        PyObject *stored = OpDef_load(&op->base, &op->values[i]);
        if (stored && PyDict_SetItem(PyTuple_GET_ITEM(state, 1), op->spec->fields[i].key, stored) < 0) Py_CLEAR(state);
        Py_XDECREF(stored);
    }
    return state;
}

/* A subclass may hold more than the fields, so it is copied as if there were no __copy__. */
static PyObject *copy_subclass_instance(PyObject *self) {
    PyObject *recipe = PyObject_CallMethod(self, "__reduce_ex__", "i", 4);
    if (recipe && PyUnicode_Check(recipe)) Py_SETREF(recipe, Py_NewRef(self));
    if (!recipe || recipe == self) return recipe;

    PyObject *rebuild = import_from("copy", "_reconstruct");
    PyObject *leading = rebuild ? PyTuple_Pack(2, self, Py_None) : NULL;
    PyObject *arguments = leading ? PySequence_Concat(leading, recipe) : NULL;
    PyObject *copy = arguments ? PyObject_CallObject(rebuild, arguments) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(leading);
    Py_XDECREF(rebuild);
    Py_DECREF(recipe);
    return copy;
}

static PyObject *BuiltinOp_copy(PyObject *self, PyObject *Py_UNUSED(unused)) {
    BuiltinOp *op = (BuiltinOp *)self;
    if (Py_TYPE(self) != op->spec->type) return copy_subclass_instance(self);
    BuiltinOp *copy = (BuiltinOp *)OpDef_alloc(op->spec->type);
    if (!copy) return NULL;
    copy->spec = op->spec;
    Py_BEGIN_CRITICAL_SECTION(self);
    for (int i = 0; i < op->spec->field_count; i++) copy->values[i] = Py_XNewRef(op->values[i]);
    Py_SETREF(copy->base.scope, Py_NewRef(op->base.scope));
    Py_END_CRITICAL_SECTION();
    return (PyObject *)copy;
}

/* Making the types */

static PyMethodDef BuiltinOp_methods[] = {
    {"__getstate__", BuiltinOp_getstate, METH_NOARGS, NULL},
    {"__copy__", BuiltinOp_copy, METH_NOARGS, NULL},
    {0},
};

static int add_class_attributes(const OpSpec *spec) {
    PyObject *names = PyTuple_New(spec->field_count);
    for (int i = 0; names && i < spec->field_count; i++) PyTuple_SET_ITEM(names, i, Py_NewRef(spec->fields[i].key));
    int status = add_type_attribute(spec->type, "_fields", names);
    for (int i = 0; status == 0 && i < spec->field_count; i++) {
        const EnumSpec *enumeration = spec->fields[i].enumeration;
        if (enumeration) status = add_type_attribute(spec->type, enumeration->name, Py_NewRef(enumeration->type));
    }
    return status;
}

int BuiltinOp_make_type(OpSpec *spec) {
    /* The type points into this array, and both last as long as the process. */
    PyGetSetDef *getset = PyMem_Calloc((size_t)spec->field_count + 1, sizeof(PyGetSetDef));
    if (!getset) {
        PyErr_NoMemory();
        return -1;
    }
    for (int i = 0; i < spec->field_count; i++) {
        FieldSpec *field = &spec->fields[i];
        if (Field_ready(field, spec->type_name) < 0) {
            PyMem_Free(getset);
            return -1;
        }
        getset[i] = (PyGetSetDef){field->name, BuiltinOp_get_field, BuiltinOp_set_field, field->doc, field};
    }
    PyType_Slot slots[] = {
        {Py_tp_doc, (void *)spec->doc},
        {Py_tp_new, BuiltinOp_new},
        {Py_tp_init, BuiltinOp_init},
        {Py_tp_dealloc, BuiltinOp_dealloc},
        {Py_tp_traverse, BuiltinOp_traverse},
        {Py_tp_clear, OpDef_clear},
        {Py_tp_richcompare, BuiltinOp_richcompare},
        {Py_tp_hash, BuiltinOp_hash},
        {Py_tp_repr, BuiltinOp_repr},
        {Py_tp_methods, BuiltinOp_methods},
        {Py_tp_getset, getset},
        {0},
    };
    PyType_Spec type_spec = {
        .name = spec->type_name,
        .basicsize = (int)(sizeof(BuiltinOp) + (size_t)spec->field_count * sizeof(PyObject *)),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
        .slots = slots,
    };
    spec->type = (PyTypeObject *)PyType_FromSpecWithBases(&type_spec, (PyObject *)&OpDef_Type);
    return spec->type ? add_class_attributes(spec) : -1;
}
