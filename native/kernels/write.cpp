#include "kernels/write.h"

#include <stdexcept>

#include "kernels/interleave.h"
#include "simd.h"

namespace feedline {
namespace {

using namespace simd;

[[gnu::always_inline]] inline u8x32 reversed(u8x32 v) {
  return shuffle<31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11,
                 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0>(v, v);
}

[[gnu::always_inline]] inline u8x32 reversed_halves(u8x32 v) {
  constexpr u8x16 kBackwards = {15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
  return pick(v, joined<u8x32>(kBackwards, kBackwards));
}

void reverse(const uint8_t* from, int count, uint8_t* to) {
  for (int x = 0; x < count; x += 32) store(to + x, reversed(load<u8x32>(from + count - 32 - x)));
}

void reverse(const float* from, int count, float* to) {
  for (int x = 0; x < count; x += 8) {
    const auto v = load<f32x8>(from + count - 8 - x);
    store(to + x, shuffle<7, 6, 5, 4, 3, 2, 1, 0>(v, v));
  }
}

template <class T>
void pack(const std::vector<const T*>& planes, int width, T* to) {
  if (planes.size() != 3) {
    for (int x = 0; x < width; ++x) {
      for (const T* plane : planes) *to++ = plane[x];
    }
    return;
  }
  const T *red = planes[0], *green = planes[1], *blue = planes[2];
  if constexpr (sizeof(T) == 1) {
    for (int x = 0; x < width; x += 32) {
      pack_rgb(load<u8x32>(red + x), load<u8x32>(green + x), load<u8x32>(blue + x), to + 3 * x);
    }
  } else {
    for (int x = 0; x < width; x += 8, to += 24) {
      const f32x8 r = load_floats(red + x), g = load_floats(green + x), b = load_floats(blue + x);
      const f32x8 first = shuffle<0, 8, 0, 1, 9, 0, 2, 10>(r, g);
      const f32x8 second = shuffle<0, 3, 11, 0, 4, 12, 0, 5>(r, g);
      const f32x8 third = shuffle<13, 0, 6, 14, 0, 7, 15, 0>(r, g);
      store(to, shuffle<0, 1, 8, 3, 4, 9, 6, 7>(first, b));
      store(to + 8, shuffle<10, 1, 2, 11, 4, 5, 12, 7>(second, b));
      store(to + 16, shuffle<0, 13, 2, 3, 14, 5, 6, 15>(third, b));
    }
  }
}

// A Scale for each lane. Packed pixels repeat their pattern every `channels` vectors.
struct Lanes {
  float centre[8], gain[8], bias[8];

  f32x8 operator()(f32x8 x) const {
    return (x - load<f32x8>(centre)) * load<f32x8>(gain) + load<f32x8>(bias);
  }
};

// Scales `count` values and hands each vector of them to `put`.
template <class T, class Put>
void scale_run(const T* from, size_t count, const Lanes* pattern, int period, Put put) {
  size_t i = 0;
  // Copies of the pattern stay in registers; `put` might be writing to the original.
  if (period == 1) {
    for (const Lanes own = *pattern; i < count; i += 8) put(i, own(load_floats(from + i)));
  } else if (period == 3) {
    const Lanes own[3] = {pattern[0], pattern[1], pattern[2]};
    for (; i + 24 <= count; i += 24) {
      for (int k = 0; k < 3; ++k) put(i + 8 * k, own[k](load_floats(from + i + 8 * k)));
    }
  }
  for (int k = 0; i < count; i += 8, k = k + 1 == period ? 0 : k + 1) {
    put(i, pattern[k](load_floats(from + i)));
  }
}

// Rows of any width and alignment, which are made in working memory and copied out with padding.
class PaddedRows {
 public:
  PaddedRows(const Array& out, std::span<const float> padding, bool streaming, Scratch& scratch)
      : out_(out),
        padding_(padding),
        streaming_(streaming && ptrdiff_t(out.height) * out.width > kStreamingPixels),
        period_(out.planar() ? 1 : out.channels),
        line_(scratch.image({1, out.width * period_ * size_of(out.dtype), 1, Type::u8})) {
    if (!out.planar() && !out.packed()) throw std::invalid_argument("a padded output has gaps");
  }

  uint8_t* line() const { return line_.data; }

  // Fills the line from pixel `x` on. A planar output has lines for one channel at a time.
  void pad_from(int x, int channel) const {
    if (x == out_.width) return;
    const size_t size = size_of(out_.dtype), pixel = size * period_;
    uint8_t* const first = line() + x * pixel;
    for (int k = 0; k < period_; ++k) {
      put(padding_[std::min<size_t>(channel + k, padding_.size() - 1)], first + k * size);
    }
    const size_t total = (out_.width - x) * pixel;
    for (size_t done = pixel; done < total; done *= 2) {
      std::memcpy(first + done, first, std::min(done, total - done));
    }
  }

  void copy_to(int y, int channel) const {
    uint8_t* const to = out_.at(y, 0, channel);
    const size_t bytes = size_t(out_.width) * period_ * size_of(out_.dtype);
    // Only whole cache lines are streamed.
    size_t done = streaming_ ? std::min(-reinterpret_cast<uintptr_t>(to) % 64, bytes) : bytes;
    std::memcpy(to, line(), done);
    for (; done + 64 <= bytes; done += 64) {
      stream(to + done, load<u8x32>(line() + done));
      stream(to + done + 32, load<u8x32>(line() + done + 32));
    }
    std::memcpy(to + done, line() + done, bytes - done);
  }

  void pad_below(int top, int channel) const {
    if (top < out_.height) pad_from(0, channel);
    for (int y = top; y < out_.height; ++y) copy_to(y, channel);
  }

 private:
  // A batch of smaller images may stay in cache until it is read.
  static constexpr int kStreamingPixels = 1 << 16;

  void put(float value, uint8_t* to) const {
    switch (out_.dtype) {
      case Dtype::u8:
        return store(to, uint8_t(std::clamp(value, 0.0f, 255.0f)));
      case Dtype::f16:
        return store(to, uint16_t(to_float16(splat<f32x8>(value))[0]));
      case Dtype::bf16:
        return store(to, uint16_t(to_bfloat16(splat<f32x8>(value))[0]));
      case Dtype::f32:
        return store(to, value);
      case Dtype::f64:
        return store(to, double(value));
      case Dtype::i64:
        return store(to, int64_t(value));
    }
  }

  const Array out_;
  const std::span<const float> padding_;
  const bool streaming_;
  const int period_;
  const Image line_;
};

template <class T>
class Writer {
 public:
  Writer(const Pass& pass, const Array& out, bool streaming, Scratch& scratch)
      : pass_(pass),
        out_(out),
        streaming_(streaming && (out.planar() || out.packed())),
        period_(out.planar() ? 1 : out.channels),
        count_(size_t(out.width) * period_),
        rows_(scratch.image({2, out.width, out.channels, pass.image.shape.type})),
        runs_(scratch.image({4, (out.width + 32) * period_, 1, Type::f32})),
        planes_(out.channels),
        patterns_(std::max<size_t>(pass.scales.size(), out.channels)) {
    for (int i = 0; i < int(patterns_.size()); ++i) {
      const int first = i / period_ * period_;
      // k is (8 * i + lane) % period_, without a division for each lane.
      for (int lane = 0, k = 8 * i % period_; lane < 8; ++lane, k = k + 1 == period_ ? 0 : k + 1) {
        const Scale scale = pass.scales.empty() ? Scale{} : pass.scales[first + k];
        patterns_[i].centre[lane] = scale.centre;
        patterns_[i].gain[lane] = scale.gain;
        patterns_[i].bias[lane] = scale.bias;
      }
    }
  }

  void write() {
    const int channels = out_.channels;
    if constexpr (sizeof(T) == 1) {
      if (is_usual_batch()) return stream_rgb();
    }
    if (out_.planar()) {
      for (int c = 0; c < channels; ++c) {
        for (int y = 0; y < out_.height; ++y) convert(source_row(c, y), c, out_.at(y, 0, c));
      }
      return;
    }
    for (int y = 0; y < out_.height; ++y) {
      uint8_t* to = out_.packed() ? out_.at(y, 0, 0) : runs_.row(0, kConverted);
      convert(packed_row(y), 0, to);
      if (!out_.packed()) scatter(to, y);
    }
  }

  void write(const PaddedRows& rows) {
    const bool planar = out_.planar();
    for (int channel = 0; channel < (planar ? out_.channels : 1); ++channel) {
      rows.pad_from(out_.width, channel);
      for (int y = 0; y < out_.height; ++y) {
        convert(planar ? source_row(channel, y) : packed_row(y), channel, rows.line());
        rows.copy_to(y, channel);
      }
      rows.pad_below(out_.height, channel);
    }
  }

 private:
  enum { kResized, kMirrored };
  enum { kPacked, kScaled, kConverted };  // The last takes two rows, for 8-byte dtypes.

  // Bytes of RGB become float32 by one scale, in rows of whole cache lines.
  bool is_usual_batch() const {
    const auto places = reinterpret_cast<uintptr_t>(out_.data) | out_.row_stride |
                        (out_.planar() ? out_.channel_stride : 0);
    return streaming_ && out_.dtype == Dtype::f32 && out_.channels == 3 && patterns_.size() == 3 &&
           out_.width % 32 == 0 && places % 64 == 0;
  }

  void stream_rgb() const {
    const Image& in = pass_.image;
    const auto from = [&](auto rows) {
      out_.planar() ? stream_rgb<true>(rows) : stream_rgb<false>(rows);
    };
    if (pass_.resizer) return pass_.resizer->with_byte_rows(in, from);
    from([&](int y) {
      return [row = in.row(0, in.region.top + y), planes = in.plane_stride](int c, ptrdiff_t x) {
        return load<u8x32>(row + c * planes + x);
      };
    });
  }

  // Memory may take the stores more slowly than they can be made, so the next row's bytes are made
  // in between, 32 pixels at a time. Working a row ahead also keeps the processor from waiting for
  // bytes that it has just stored.
  template <bool kPlanar, class Rows>
  [[gnu::noinline]] void stream_rgb(Rows rows) const {
    constexpr int kChannels = kPlanar ? 1 : 3;  // In a row.
    const bool mirror = pass_.mirror;
    const RgbPicks& picks = mirror ? kPackMirrored : kPack;
    const ptrdiff_t width = out_.width;
    uint8_t* const bytes = runs_.row(0, kPacked);
    // Bytes are packed and reversed in halves, so a mirror reads the halves in the other order.
    const uint8_t* const halves[2] = {bytes + (mirror ? 16 : 0), bytes + (mirror ? 0 : 16)};

    for (int c = 0; c < 3; c += kChannels) {
      Lanes pattern[kChannels];
      std::copy_n(&patterns_[c], kChannels, pattern);
      const auto make = [&](const auto& row, ptrdiff_t x) __attribute__((always_inline)) {
        const ptrdiff_t from = mirror ? width - 32 - x : x;
        if constexpr (kPlanar) {
          const u8x32 made = row(c, from);
          store(bytes + x, mirror ? reversed_halves(made) : made);
        } else {
          const auto parts = packed_parts(row(0, from), row(1, from), row(2, from), picks);
          for (int i = 0; i < 3; ++i) store(bytes + 3 * x + 32 * i, parts[i]);
        }
      };
      const auto put = [&](uint8_t* to, ptrdiff_t x) __attribute__((always_inline)) {
        for (int i = 0; i < 4 * kChannels; ++i) {
          const int half = i / (2 * kChannels), part = i / 2 % kChannels;
          const f32x8 values = load_floats(halves[half] + kChannels * x + 32 * part + i % 2 * 8);
          stream(to + 4 * kChannels * x + 32 * i, (u8x32)pattern[i % kChannels](values));
        }
      };
      for (ptrdiff_t x = 0; x < width; x += 32) make(rows(0), x);
      for (int y = 0; y < out_.height; ++y) {
        const auto next = rows(std::min(y + 1, out_.height - 1));
        uint8_t* const to = out_.at(y, 0, c);
        for (ptrdiff_t x = 0; x < width; x += 32) {
          put(to, x);
          make(next, x);
        }
      }
    }
  }

  const T* source_row(int channel, int y) const {
    const Image& image = pass_.image;
    const T* row = rows_.row<T>(channel, kResized);
    if (pass_.resizer) {
      pass_.resizer->make_row(image, channel, y, rows_.row(channel, kResized));
    } else {
      row = image.row<T>(channel, image.region.top + y);
    }
    if (!pass_.mirror) return row;
    reverse(row, out_.width, rows_.row<T>(channel, kMirrored));
    return rows_.row<T>(channel, kMirrored);
  }

  const T* packed_row(int y) {
    for (int c = 0; c < out_.channels; ++c) planes_[c] = source_row(c, y);
    pack(planes_, out_.width, runs_.row<T>(0, kPacked));
    return runs_.row<T>(0, kPacked);
  }

  // Takes one run of values through every scale and into the output's dtype.
  template <class From>
  void convert(const From* from, size_t pattern, uint8_t* to) const {
    const auto run = [&](auto put) { scale_run(from, count_, &patterns_[pattern], period_, put); };
    if (pattern + out_.channels < patterns_.size()) {
      float* scaled = runs_.row<float>(0, kScaled);
      run([=](size_t i, f32x8 v) { store(scaled + i, v); });
      return convert<float>(scaled, pattern + out_.channels, to);
    }
    // Whole vectors would overrun a run of odd length, so that goes by way of working memory.
    uint8_t* padded = count_ % 8 ? runs_.row(0, kConverted) : to;
    switch (out_.dtype) {
      case Dtype::u8:
        std::memcpy(to, from, count_);
        return;
      case Dtype::f32:
        if (streaming_ && count_ % 16 == 0 && reinterpret_cast<uintptr_t>(to) % 64 == 0) {
          return run([=](size_t i, f32x8 v) { stream(to + 4 * i, (u8x32)v); });
        }
        run([=](size_t i, f32x8 v) { store(padded + 4 * i, v); });
        break;
      case Dtype::f16:
        run([=](size_t i, f32x8 v) { store(padded + 2 * i, to_float16(v)); });
        break;
      case Dtype::bf16:
        run([=](size_t i, f32x8 v) { store(padded + 2 * i, to_bfloat16(v)); });
        break;
      case Dtype::f64:
        run([=](size_t i, f32x8 v) { store_lanes<double>(padded + 8 * i, v); });
        break;
      case Dtype::i64:
        run([=](size_t i, f32x8 v) { store_lanes<int64_t>(padded + 8 * i, to_ints(v)); });
        break;
    }
    if (padded != to) std::memcpy(to, padded, count_ * size_of(out_.dtype));
  }

  template <class Wide, class V>
  static void store_lanes(uint8_t* to, V values) {
    for (int lane = 0; lane < 8; ++lane) store(to + lane * sizeof(Wide), Wide(values[lane]));
  }

  // For an output that is neither planar nor packed: one view among stacked channels.
  void scatter(const uint8_t* packed, int y) const {
    const int size = size_of(out_.dtype), pixel = size * out_.channels, width = out_.width;
    const ptrdiff_t stride = out_.pixel_stride;
    uint8_t* to = out_.at(y, 0, 0);
    if (out_.channel_stride != size) throw std::invalid_argument("an output has an unknown layout");
    const auto copy = [=](size_t bytes) {
      for (int x = 0; x < width; ++x) std::memcpy(to + x * stride, packed + x * bytes, bytes);
    };
    // Constant sizes let the compiler inline the copies of RGB floats.
    pixel == 12 ? copy(12) : pixel == 6 ? copy(6) : copy(pixel);
  }

  const Pass& pass_;
  const Array out_;
  const bool streaming_;
  const int period_;
  const size_t count_;  // Values in a run: one row of a plane, or of packed pixels.
  const Image rows_, runs_;
  std::vector<const T*> planes_;
  std::vector<Lanes> patterns_;
};

}  // namespace

void Pass::write(const Array& out, bool streaming, Scratch& scratch,
                 std::span<const float> padding) const {
  const int height = resizer ? resizer->height() : image.region.height, width = image.region.width;
  const bool bytes = image.shape.type == Type::u8 && scales.empty();
  const bool fits = padding.empty() ? out.height == height && out.width == width
                                    : out.height >= height && out.width >= width;
  if (!fits || out.channels != image.shape.channels || (out.dtype == Dtype::u8 && !bytes)) {
    throw std::invalid_argument("an image does not have the shape or dtype of its output");
  }
  Array target = out;
  // NumPy gives an axis of one element any stride it likes.
  if (out.channels == 1) target.channel_stride = size_of(out.dtype);
  if (out.width == 1) target.pixel_stride = size_of(out.dtype);
  with_type(image.shape.type, [&]<class T>(T) {
    if (padding.empty()) return Writer<T>(*this, target, streaming, scratch).write();
    const PaddedRows rows(target, padding, streaming, scratch);
    target.height = height;
    target.width = width;
    Writer<T>(*this, target, false, scratch).write(rows);
  });
}

Image Pass::finish(Shape shape, Rect region, Scratch& scratch) const {
  Image out = scratch.image(shape, region);
  const Dtype dtype = shape.type == Type::u8 ? Dtype::u8 : Dtype::f32;
  write({out.data, dtype, region.height, region.width, shape.channels, out.row_stride,
         size_of(dtype), out.plane_stride},
        false, scratch);
  return out;
}

}  // namespace feedline
