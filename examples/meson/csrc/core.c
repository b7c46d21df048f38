#define PY_SSIZE_T_CLEAN
#include <Python.h>

const char* scale_on_gpu(float* values, int count, float factor);

static PyObject* scale(PyObject* module, PyObject* arguments) {
  Py_buffer values;
  float factor;
  if (!PyArg_ParseTuple(arguments, "w*f", &values, &factor)) return NULL;
  const char* error = scale_on_gpu(values.buf, values.len / sizeof(float), factor);
  PyBuffer_Release(&values);
  if (error) return PyErr_Format(PyExc_RuntimeError, "%s", error);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"scale", scale, METH_VARARGS, "Multiplies a buffer of floats in place."}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, 0, methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&module); }
