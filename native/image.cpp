#include "image.h"

#include "poison.h"
#include "simd.h"

namespace feedline {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kLargestKept = 16 << 20;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace

Image Scratch::image(Shape shape, Rect region) {
  const size_t row_stride = round_up(region.width, 32) * size_of(shape.type);
  const size_t plane_stride = row_stride * region.height;
  const size_t size = plane_stride * shape.channels + 2 * simd::kSlack + kAlignment;

  Memory* chosen = nullptr;
  for (const auto& buffer : buffers_) {
    if (buffer->users > 0) continue;
    chosen = buffer.get();
    if (buffer->size >= size) break;
  }
  if (!chosen) chosen = buffers_.emplace_back(std::make_unique<Memory>()).get();
  Memory& memory = *chosen;
  if (memory.size < size) memory = {std::make_unique<uint8_t[]>(size), size};
  poison_after(memory.bytes.get(), size, memory.size);

  uint8_t* start = memory.bytes.get() + simd::kSlack;
  start += -reinterpret_cast<uintptr_t>(start) % kAlignment;
  return {shape, region, start, ptrdiff_t(row_stride), ptrdiff_t(plane_stride), chosen};
}

void Scratch::trim() {
  std::erase_if(buffers_,
                [](const auto& buffer) { return buffer->size > kLargestKept && !buffer->users; });
}

}  // namespace feedline
