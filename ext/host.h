/* The executor's two calls back into Python, and the allocator of large outputs. */
#ifndef MEGAOPS_HOST_H
#define MEGAOPS_HOST_H

#include <Python.h>
#include <numpy/arrayobject.h>
#include <sched.h>
#include <string.h>

#include "buffers.h"
#include "program.h"

/* Once the interpreter is finalising, it ends any other thread that asks for the GIL, and workers may still be
 * reading that thread's stack. So from `atexit` on only the exiting thread asks, after those who already have. */
static atomic_ulong exiting_thread;
static atomic_int threads_asking;

static bool start_asking(void) {
    atomic_fetch_add(&threads_asking, 1);
    unsigned long exiting = atomic_load(&exiting_thread);
    if (!exiting || exiting == PyThread_get_thread_ident()) return true;
    atomic_fetch_sub(&threads_asking, 1);
    return false;
}

static bool take_gil(PyGILState_STATE *state) {
    if (!start_asking()) return false;
    *state = PyGILState_Ensure();
    atomic_fetch_sub(&threads_asking, 1);
    return true;
}

static void host_prepare_exit(void) {
    atomic_store(&exiting_thread, PyThread_get_thread_ident());
    PyThreadState *thread = PyEval_SaveThread();
    while (atomic_load(&threads_asking)) sched_yield();
    PyEval_RestoreThread(thread);
}

static void host_forget_threads(void) { atomic_store(&threads_asking, 0); }

/* Moves this thread's exception to the call, whose `host_state` owns the first. Needs the GIL. */
static bool host_keep_exception(MoCall *call) {
    if (!PyErr_Occurred()) return true;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    if (!__sync_bool_compare_and_swap(&call->host_state, NULL, value)) Py_XDECREF(value);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return false;
}

/* A borrowed loop sets its exception on the thread's state, so a worker must have one that outlives
 * the loop's own hold on the GIL. */
static bool host_guard(MoCall *call, void (*work)(void *), void *argument) {
    PyGILState_STATE state;
    PyThreadState *thread = take_gil(&state) ? PyEval_SaveThread() : NULL;
    work(argument);
    if (!thread || !start_asking()) return true;
    PyEval_RestoreThread(thread);
    atomic_fetch_sub(&threads_asking, 1);
    bool ok = host_keep_exception(call);
    PyGILState_Release(state);
    return ok;
}

static bool host_poll(MoCall *call) {
    PyGILState_STATE state;
    if (!take_gil(&state)) return true;
    if (!PyErr_Occurred()) PyErr_CheckSignals();
    bool ok = host_keep_exception(call);
    PyGILState_Release(state);
    return ok;
}

/* By this, threadpoolctl tells this library from others of the same name. */
__attribute__((visibility("default"))) const int megaops_has_threads = 1;

static const MoHost python_host = {host_guard, host_poll};

/* If set, it is the next array's memory, which has its contents already. */
static _Thread_local void *adopted_buffer;

static void *pooled_malloc(void *Py_UNUSED(context), size_t bytes) {
    void *buffer = adopted_buffer;
    adopted_buffer = NULL;
    return buffer ? buffer : mo_buffer_alloc(bytes);
}

static void *pooled_calloc(void *Py_UNUSED(context), size_t count, size_t itemsize) {
    size_t bytes;
    void *buffer = __builtin_mul_overflow(count, itemsize, &bytes) ? NULL : mo_buffer_alloc(bytes);
    return buffer ? memset(buffer, 0, bytes) : NULL;
}

static void *pooled_realloc(void *Py_UNUSED(context), void *buffer, size_t bytes) {
    return mo_buffer_resize(buffer, bytes);
}

static void pooled_free(void *Py_UNUSED(context), void *buffer, size_t Py_UNUSED(bytes)) {
    mo_buffer_free(buffer);
}

static PyObject *new_pooled_handler(void) {
    static PyDataMem_Handler handler = {
        "megaops", 1, {NULL, pooled_malloc, pooled_calloc, pooled_realloc, pooled_free}};
    return PyCapsule_New(&handler, "mem_handler", NULL);
}

#endif
