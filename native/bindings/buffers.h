// NumPy arrays, taken through the buffer protocol, which costs far less per call than DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <cstring>
#include <span>
#include <stdexcept>

#include "array.h"

namespace feedline {

// Holds an array's memory. Made and destroyed with the GIL; read without it.
class Buffer {
 public:
  Buffer(nanobind::handle array, int rank, bool writable = false) {
    if (PyObject_GetBuffer(array.ptr(), &view_, writable ? PyBUF_RECORDS : PyBUF_RECORDS_RO)) {
      throw nanobind::python_error();
    }
    if (rank >= 0 && view_.ndim != rank) {
      PyBuffer_Release(&view_);
      throw std::invalid_argument("an array has the wrong number of axes");
    }
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  int rank() const { return view_.ndim; }
  ptrdiff_t size(int axis = 0) const { return view_.shape[axis]; }
  uint8_t* data() const { return static_cast<uint8_t*>(view_.buf); }

  // All elements, of an array that has no gaps.
  template <class T>
  std::span<T> packed() const {
    if (view_.itemsize != sizeof(T) || !PyBuffer_IsContiguous(&view_, 'C')) {
      throw std::invalid_argument("an array has gaps, or the wrong dtype");
    }
    return {static_cast<T*>(view_.buf), size_t(view_.len) / sizeof(T)};
  }

  // An element of a numeric array of up to two axes.
  double number(ptrdiff_t i, ptrdiff_t k = 0) const {
    const uint8_t* at =
        data() + (rank() > 0 ? i * view_.strides[0] : 0) + (rank() > 1 ? k * view_.strides[1] : 0);
    switch (format()) {
      case '?':
      case 'B':
        return *at;
      case 'i':
        return read<int32_t>(at);
      case 'l':
      case 'q':
        return double(read<int64_t>(at));
      case 'f':
        return read<float>(at);
      case 'd':
        return read<double>(at);
    }
    throw std::invalid_argument("a parameter has an unsupported dtype");
  }

  // An element that is used as a position, checked against its limit.
  ptrdiff_t index(ptrdiff_t i, ptrdiff_t limit) const {
    const double value = i < size() ? number(i) : -1;
    if (!(value >= 0 && value < double(limit)))
      throw std::out_of_range("a position is out of range");
    return ptrdiff_t(value);
  }

  // The last three axes as an image; `pick` chooses along the first of four.
  Array image(ptrdiff_t pick = 0) const {
    const Py_ssize_t *shape = view_.shape + rank() - 3, *strides = view_.strides + rank() - 3;
    return {data() + pick * view_.strides[0],
            dtype(),
            int(shape[0]),
            int(shape[1]),
            int(shape[2]),
            strides[0],
            strides[1],
            strides[2]};
  }

 private:
  template <class T>
  static T read(const uint8_t* at) {
    T value;
    std::memcpy(&value, at, sizeof value);
    return value;
  }

  char format() const { return view_.format[view_.format[0] == '=']; }

  Dtype dtype() const {
    switch (format()) {
      case 'B':
        return Dtype::u8;
      case 'e':
        return Dtype::f16;
      case 'H':  // The protocol has no code for bfloat16, so it comes as a view of uint16.
        return Dtype::bf16;
      case 'f':
        return Dtype::f32;
      case 'd':
        return Dtype::f64;
      case 'l':
      case 'q':
        return Dtype::i64;
    }
    throw std::invalid_argument("an image has an unsupported dtype");
  }

  Py_buffer view_;
};

}  // namespace feedline
