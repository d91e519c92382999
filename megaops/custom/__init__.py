"""The thin layers on PyOpBase: py_func, primitives and gradient hooks."""
