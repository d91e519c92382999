/* Plain and bit-combined enums, such as Elemwise.Mode and MatrixMul.Strategy.
 *
 * Every instance is made at import, each combination of bits included, so converting is a look-up
 * and two members are equal only if they are the same object.
 */
#include "opdef.h"

#define MAX_NAME_LENGTH 127 /* The generator holds the schema to this. */

typedef struct {
    PyObject_HEAD
    const EnumSpec *spec;
    long value;
    PyObject *name; /* For a combination, the names joined by "|"; None for no bits. */
} Member;

static PyObject *member_with_value(const EnumSpec *spec, long value) {
    return PyTuple_GET_ITEM(spec->by_value, value);
}

/* Look-ups. They return a borrowed reference, or NULL with no exception. */

static PyObject *find_by_name(const EnumSpec *spec, PyObject *name) {
    char upper[MAX_NAME_LENGTH + 1];
    Py_ssize_t length = PyUnicode_GetLength(name);
    if (length < 0 || length > MAX_NAME_LENGTH) return NULL;
    for (Py_ssize_t i = 0; i < length; i++) {
        Py_UCS4 letter = PyUnicode_READ_CHAR(name, i);
        if (letter == 0 || letter > 127) return NULL;
        upper[i] = (char)Py_TOUPPER(letter);
    }
    upper[length] = '\0';
    return PyDict_GetItemString(spec->by_name, upper);
}

static PyObject *find_by_bits(const EnumSpec *spec, PyObject *number) {
    int overflow;
    long bits = PyLong_AsLongAndOverflow(number, &overflow);
    return !overflow && 0 <= bits && bits < PyTuple_GET_SIZE(spec->by_value) ? member_with_value(spec, bits) : NULL;
}

/* Converting */

static PyObject *refuse_name(const EnumSpec *spec, PyObject *name, const Site *site, PyObject *exception) {
    PyObject *start = PyUnicode_Substring(name, 0, MAX_NAME_LENGTH + 1);
    PyObject *upper = start ? PyObject_CallMethod(start, "upper", NULL) : NULL;
    PyObject *rank = upper ? import_from("difflib", "get_close_matches") : NULL;
    PyObject *matches = rank ? PyObject_CallFunction(rank, "OOid", upper, spec->by_name, 1, 0.0) : NULL;
    PyObject *key = matches ? PySequence_GetItem(matches, 0) : NULL;
    PyObject *nearest = key ? PyObject_GetItem(spec->by_name, key) : NULL;
    if (nearest) {
        raise_at(site, exception, "must name a member of %s, not %R; did you mean %R?", spec->qualname, start,
                 ((Member *)nearest)->name);
    }
    Py_XDECREF(nearest);
    Py_XDECREF(key);
    Py_XDECREF(matches);
    Py_XDECREF(rank);
    Py_XDECREF(upper);
    Py_XDECREF(start);
    return NULL;
}

/* Releases `number`. */
static PyObject *convert_bits(const EnumSpec *spec, PyObject *number, const Site *site, PyObject *exception) {
    PyObject *member = Py_XNewRef(find_by_bits(spec, number));
    if (!member) {
        int overflow;
        long bits = PyLong_AsLongAndOverflow(number, &overflow);
        char shown[32] = "a huge int";
        if (!overflow) PyOS_snprintf(shown, sizeof shown, "%ld", bits);
        raise_at(site, exception, "must be within the bits of %s, 0 to %zd, not %s", spec->qualname,
                 PyTuple_GET_SIZE(spec->by_value) - 1, shown);
    }
    Py_DECREF(number);
    return member;
}

static PyObject *convert(const EnumSpec *spec, PyObject *value, const Site *site, PyObject *wrong_type,
                         PyObject *wrong_value) {
    if (Py_IS_TYPE(value, spec->type)) return Py_NewRef(value);
    if (PyUnicode_Check(value)) {
        PyObject *member = find_by_name(spec, value);
        return member ? Py_NewRef(member) : refuse_name(spec, value, site, wrong_value);
    }
    if (spec->bit_combined && PyIndex_Check(value) && !PyBool_Check(value)) {
        PyObject *number = PyNumber_Index(value);
        if (number) return convert_bits(spec, number, site, wrong_value);
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return NULL;
        PyErr_Clear();
    }
    return raise_at(site, wrong_type, "must be a member of %s%s, not %s", spec->qualname,
                    spec->bit_combined ? ", its name or an int" : " or its name", Py_TYPE(value)->tp_name);
}

PyObject *Enum_convert(const EnumSpec *spec, PyObject *value, const Site *site) {
    return convert(spec, value, site, PyExc_TypeError, PyExc_ValueError);
}

/* Both kinds */

static PyObject *Member_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    EnumSpec *const *entry = enum_specs;
    while (*entry && (*entry)->type != type) entry++;
    const EnumSpec *spec = *entry;
    if (!spec) return PyErr_Format(PyExc_TypeError, "%s is not an enum of megaops", type->tp_name);

    static char *keywords[] = {"value", NULL};
    PyObject *value = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|O", keywords, &value)) return NULL;
    Site site = {.owner = spec->qualname, .parameter = "value"};
    if (!spec->bit_combined) {
        return value ? Enum_convert(spec, value, &site) : raise_at(&site, PyExc_TypeError, "is required");
    }
    if (!value) return Py_NewRef(member_with_value(spec, 0));
    return convert(spec, value, &site, PyExc_RuntimeError, PyExc_RuntimeError);
}

static PyObject *Member_richcompare(PyObject *self, PyObject *other, int comparison) {
    const EnumSpec *spec = ((Member *)self)->spec;
    if (comparison != Py_EQ && comparison != Py_NE) Py_RETURN_NOTIMPLEMENTED;
    if (PyUnicode_Check(other)) {
        other = find_by_name(spec, other);
    } else if (spec->bit_combined && PyLong_Check(other) && !PyBool_Check(other)) {
        other = find_by_bits(spec, other);
    } else if (!Py_IS_TYPE(other, spec->type)) {
        Py_RETURN_NOTIMPLEMENTED;
    }
    return PyBool_FromLong((self == other) == (comparison == Py_EQ));
}

static Py_hash_t Member_hash(PyObject *self) {
    Member *member = (Member *)self;
    return member->spec->bit_combined ? member->value : PyObject_Hash(member->name);
}

/* Joins the names of the bits that are set, each after the type's name if `qualified`. */
static PyObject *join_bits(const Member *member, const char *separator, bool qualified) {
    const EnumSpec *spec = member->spec;
    PyObject *names = PyList_New(0);
    for (int i = 0; names && i < spec->member_count; i++) {
        if (!(member->value >> i & 1)) continue;
        PyObject *name = qualified ? PyUnicode_FromFormat("%s.%s", spec->qualname, spec->members[i])
                                   : PyUnicode_FromString(spec->members[i]);
        if (append_new(names, name) < 0) Py_CLEAR(names);
    }
    if (names) Py_SETREF(names, join_strings(separator, names));
    return names;
}

static PyObject *Member_repr(PyObject *self) {
    Member *member = (Member *)self;
    if (!member->spec->bit_combined) return PyUnicode_FromFormat("%s.%U", member->spec->qualname, member->name);
    return member->value ? join_bits(member, " + ", true) : PyUnicode_FromString("None");
}

/* Unlike the repr of a combination, this evaluates to the member. */
PyObject *Enum_source(PyObject *self) {
    Member *member = (Member *)self;
    if (!member->spec->bit_combined) return Member_repr(self);
    return member->value ? join_bits(member, " | ", true) : PyUnicode_FromFormat("%s()", member->spec->qualname);
}

/* Pickles hold names, never values. A combination is stored as its lowest bit | the rest. */
static PyObject *Member_reduce(PyObject *self, PyObject *Py_UNUSED(unused)) {
    Member *member = (Member *)self;
    const EnumSpec *spec = member->spec;
    long rest = member->value & (member->value - 1);
    if (spec->bit_combined && member->value == 0) return Py_BuildValue("O()", spec->type);
    if (!spec->bit_combined || rest == 0) return Py_BuildValue("O(O)", spec->type, member->name);
    return Py_BuildValue("N(OO)", import_from("operator", "or_"), member_with_value(spec, member->value ^ rest),
                         member_with_value(spec, rest));
}

static PyObject *Member_get_name(PyObject *self, void *Py_UNUSED(closure)) {
    return Py_NewRef(((Member *)self)->name);
}

static PyObject *Member_get_value(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(((Member *)self)->value);
}

/* Bit-combined only */

static PyObject *combine(PyObject *left, PyObject *right, char symbol) {
    if (Py_TYPE(left) != Py_TYPE(right)) {
        return PyErr_Format(PyExc_RuntimeError, "the operands of %c must be members of one enum, not %s and %s", symbol,
                            Py_TYPE(left)->tp_name, Py_TYPE(right)->tp_name);
    }
    long a = ((Member *)left)->value, b = ((Member *)right)->value;
    return Py_NewRef(member_with_value(((Member *)left)->spec, symbol == '|' ? a | b : a & b));
}

static PyObject *Bits_or(PyObject *left, PyObject *right) { return combine(left, right, '|'); }

static PyObject *Bits_and(PyObject *left, PyObject *right) { return combine(left, right, '&'); }

static int Bits_bool(PyObject *self) { return ((Member *)self)->value != 0; }

static PyObject *Bits_int(PyObject *self) { return Member_get_value(self, NULL); }

static int Bits_contains(PyObject *self, PyObject *value) {
    Member *whole = (Member *)self;
    Site site = {.owner = "the left operand of 'in'"};
    Member *part = (Member *)Enum_convert(whole->spec, value, &site);
    if (!part) return -1;
    int contained = (part->value & ~whole->value) == 0;
    Py_DECREF(part);
    return contained;
}

/* Making the types */

static PyMethodDef Member_methods[] = {
    {"__reduce__", Member_reduce, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef Member_getset[] = {
    {"name", Member_get_name, NULL, "The member's name.", NULL},
    {"value", Member_get_value, NULL, "The member's number.", NULL},
    {0},
};

static int make_instances(EnumSpec *spec) {
    long count = spec->bit_combined ? 1L << spec->member_count : spec->member_count;
    spec->by_value = PyTuple_New(count);
    if (!spec->by_value) return -1;
    for (long value = 0; value < count; value++) {
        Member *member = (Member *)spec->type->tp_alloc(spec->type, 0);
        if (!member) return -1;
        PyTuple_SET_ITEM(spec->by_value, value, (PyObject *)member);
        member->spec = spec;
        member->value = value;
        if (spec->bit_combined) {
            member->name = value ? join_bits(member, "|", false) : Py_NewRef(Py_None);
        } else {
            member->name = PyUnicode_InternFromString(spec->members[value]);
        }
        if (!member->name) return -1;
    }
    return 0;
}

static int publish_members(EnumSpec *spec) {
    PyObject *members = PyDict_New();
    spec->by_name = PyDict_New();
    int status = members && spec->by_name ? 0 : -1;
    for (int i = 0; status == 0 && i < spec->member_count; i++) {
        PyObject *member = member_with_value(spec, spec->bit_combined ? 1L << i : i);
        PyObject *name = ((Member *)member)->name;
        PyObject *upper = PyObject_CallMethod(name, "upper", NULL);
        if (!upper || PyDict_SetItem(spec->by_name, upper, member) < 0 || PyDict_SetItem(members, name, member) < 0 ||
            add_type_attribute(spec->type, spec->members[i], Py_NewRef(member)) < 0) {
            status = -1;
        }
        Py_XDECREF(upper);
    }
    if (status == 0) status = add_type_attribute(spec->type, "__members__", PyDictProxy_New(members));
    Py_XDECREF(members);
    return status;
}

/* A spec's name cannot say that the type is nested: all before its last dot is taken as the module. */
static int name_nested_type(const EnumSpec *spec) {
    PyObject *qualname = PyUnicode_FromString(spec->qualname);
    if (!qualname) return -1;
    Py_SETREF(((PyHeapTypeObject *)spec->type)->ht_qualname, qualname);
    return add_type_attribute(spec->type, "__module__", PyUnicode_FromString("megaops.ops"));
}

int Enum_make_type(EnumSpec *spec) {
    PyType_Slot slots[] = {
        {Py_nb_or, Bits_or},
        {Py_nb_and, Bits_and},
        {Py_nb_bool, Bits_bool},
        {Py_nb_int, Bits_int},
        {Py_sq_contains, Bits_contains},
        /* A plain enum starts here. */
        {Py_tp_doc, (void *)spec->doc},
        {Py_tp_new, Member_new},
        {Py_tp_richcompare, Member_richcompare},
        {Py_tp_hash, Member_hash},
        {Py_tp_repr, Member_repr},
        {Py_tp_methods, Member_methods},
        {Py_tp_getset, Member_getset},
        {0},
    };
    PyType_Spec type_spec = {
        .name = spec->qualname,
        .basicsize = sizeof(Member),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
        .slots = slots,
    };
    while (!spec->bit_combined && type_spec.slots->slot != Py_tp_doc) type_spec.slots++;
    spec->type = (PyTypeObject *)PyType_FromSpec(&type_spec);
    if (!spec->type || name_nested_type(spec) < 0 || make_instances(spec) < 0) return -1;
    return publish_members(spec);
}
