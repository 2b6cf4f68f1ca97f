// Images inside a program are planar, so that every kernel is a loop over plain rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "geometry.h"

namespace feedline {

enum class Type : uint8_t { u8, f32 };

inline int size_of(Type type) { return type == Type::u8 ? 1 : 4; }

// Calls a generic lambda with a value of the pixel type.
template <class F>
void with_type(Type type, F&& f) {
  type == Type::u8 ? f(uint8_t{}) : f(float{});
}

// Of a JPEG that was decoded at a reduced size, until it is resized. All zero for other images.
struct Reduction {
  uint16_t halvings : 2 = 0;
  // How far the pixels on each edge reach past the picture, in pixels of the full size.
  uint16_t top : 3 = 0, left : 3 = 0, bottom : 3 = 0, right : 3 = 0;
};

struct Shape {
  int height = 0, width = 0, channels = 0;
  Type type = Type::u8;
  Reduction reduction = {};

  Rect whole() const { return {0, 0, height, width}; }
  Shape as(Type other) const { return {height, width, channels, other, reduction}; }

  // Where the picture lies, in pixels of the full size. Without a reduction that is whole().
  Rect picture() const {
    const Reduction cut = reduction;
    return {cut.top, cut.left, (height << cut.halvings) - cut.top - cut.bottom,
            (width << cut.halvings) - cut.left - cut.right};
  }

  // The shape of the pixels that cover a part, which is measured as picture() is.
  Shape covering(Rect part) const {
    const int halvings = reduction.halvings;
    const auto rest = [&](unsigned place) { return uint16_t(place & ((1 << halvings) - 1)); };
    const uint16_t top = rest(part.top), left = rest(part.left);
    const uint16_t bottom = rest(-(top + part.height)), right = rest(-(left + part.width));
    return {(top + part.height + bottom) >> halvings,
            (left + part.width + right) >> halvings,
            channels,
            type,
            {reduction.halvings, top, left, bottom, right}};
  }

  // The same picture, halved this many times.
  Shape reduced(int halvings) const {
    return Shape{0, 0, channels, type, {uint16_t(halvings)}}.covering(whole());
  }
};

struct Memory {
  std::unique_ptr<uint8_t[]> bytes;
  size_t size = 0;
  int users = 0;
};

// Counts as one user of a thread's Memory. A shared_ptr would count atomically, and each atomic
// operation waits until all streamed stores have reached memory.
class MemoryRef {
 public:
  MemoryRef(Memory* memory = nullptr) : memory_(memory) {
    if (memory_) ++memory_->users;
  }
  MemoryRef(const MemoryRef& other) : MemoryRef(other.memory_) {}
  MemoryRef(MemoryRef&& other) : memory_(std::exchange(other.memory_, nullptr)) {}
  MemoryRef& operator=(MemoryRef other) {
    std::swap(memory_, other.memory_);
    return *this;
  }
  ~MemoryRef() {
    if (memory_) --memory_->users;
  }

 private:
  Memory* memory_;
};

// The part `region` of an image; the rest was never computed, as nothing later reads it.
// Any row may be read simd::kSlack bytes past either end.
struct Image {
  Shape shape;
  Rect region;
  uint8_t* data = nullptr;
  ptrdiff_t row_stride = 0, plane_stride = 0;
  MemoryRef owner;

  // The pixel at (y, region.left), with y counted in the whole image.
  template <class T = uint8_t>
  T* row(int channel, int y) const {
    return reinterpret_cast<T*>(data + channel * plane_stride + (y - region.top) * row_stride);
  }

  // A view of a part of the region.
  Image cut(Rect part) const {
    Image view = *this;
    view.data = row(0, part.top) + ptrdiff_t(part.left - region.left) * size_of(shape.type);
    view.region = part;
    return view;
  }
};

// One thread's working memory. A buffer is reused as soon as no Image refers to it, which keeps a
// chain of ops inside the processor's cache.
// A Scratch must outlive its images, and they must stay on its thread.
class Scratch {
 public:
  // Its rows are padded, so they may be written in whole groups of 32 pixels.
  Image image(Shape shape, Rect region);
  Image image(Shape shape) { return image(shape, shape.whole()); }

  // Gives back what an unusually large image took, unless that is still in use.
  void trim();

 private:
  std::vector<std::unique_ptr<Memory>> buffers_;
};

}  // namespace feedline
