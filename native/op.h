// A primitive, with finished parameters for every sample of a slice.
#pragma once

#include <bit>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "image.h"
#include "kernels/write.h"

namespace feedline {

// One parameter: `width` numbers for each sample, or the same numbers for all.
struct Column {
  std::vector<double> values;
  int width = 1;
  bool shared = true;

  double number(int sample, int k = 0) const {
    return values[(shared ? 0 : size_t(sample) * width) + k];
  }
  int integer(int sample, int k = 0) const { return int(number(sample, k)); }
  // For a parameter that is one number, or one for each channel.
  double of_channel(int sample, int channel) const {
    return number(sample, std::min(channel, width - 1));
  }
};

// The fields of the Python op of the same name.
struct Args {
  std::map<std::string, Column> columns;
  std::map<std::string, std::string> texts;

  Column take(const std::string& name) { return std::move(columns.at(name)); }
  const std::string& text(const std::string& name) const { return texts.at(name); }
};

class Op {
 public:
  virtual ~Op() = default;

  virtual Shape shape(Shape in, int /*sample*/) const { return in; }

  // The part of the input that the part `wanted` of the output depends on.
  virtual Rect needs(Shape in, Rect /*wanted*/, int /*sample*/) const { return in.whole(); }

  // How often a JPEG may be halved while it is decoded, if it comes here as `in`. An op that gives
  // more than zero must take a Shape with a reduction. Empty if it passes the reduction on.
  virtual std::optional<int> most_halvings(Shape /*in*/, int /*sample*/) const { return 0; }

  // Whether the user has allowed that for the ops after this one.
  virtual bool allows_draft() const { return false; }

  // Whether each row of `wanted` comes from one row of needs(), in the same order. The op may then
  // be applied to a strip of rows at a time.
  virtual bool keeps_rows(Shape /*in*/, Rect /*wanted*/, int /*sample*/) const { return false; }

  // For an op that begins by resizing each row. If its input already has the output's width, the op
  // must skip that pass.
  virtual std::optional<Taps> taps_across(Shape /*in*/, Rect /*wanted*/, int /*sample*/) const {
    return {};
  }

  // `in` holds exactly what needs() asked for and must not be changed, as other views may share
  // it. The result must hold at least `wanted`.
  virtual Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const = 0;

  // Whether this sample's work can follow what a pass already has to do, and adding it there.
  virtual bool joins(const Pass&, Shape /*in*/, Rect /*wanted*/, int /*sample*/) const {
    return false;
  }
  virtual void defer(Pass&, Rect /*wanted*/, int /*sample*/, Scratch&) const {}
};

// An op whose output pixel depends only on the input pixel in the same place.
class PixelOp : public Op {
 public:
  Rect needs(Shape, Rect wanted, int) const override { return wanted; }
};

// An op that is defined by what it adds to a Pass. Alone, it runs a pass of its own.
class FusableOp : public Op {
 public:
  bool joins(const Pass&, Shape, Rect, int) const override { return true; }

  Image apply(const Image& in, Rect wanted, int sample, Scratch& scratch) const override {
    Pass pass(in);
    defer(pass, wanted, sample, scratch);
    return pass.finish(shape(in.shape, sample), wanted, scratch);
  }
};

// The most halvings that leave at least as many rows and columns as `out` has.
inline int halvings_between(Shape in, Shape out) {
  const unsigned ratio = std::min(in.height / out.height, in.width / out.width);
  return std::bit_width(ratio / 2);
}

using OpFactory = std::function<std::unique_ptr<Op>(Args&)>;

inline std::map<std::string, OpFactory>& op_factories() {
  static std::map<std::string, OpFactory> factories;
  return factories;
}

// A constant of this type, beside an op's class, makes it known under its Python name.
template <class T>
struct Register {
  explicit Register(const char* name) {
    op_factories()[name] = [](Args& args) { return std::make_unique<T>(args); };
  }
};

}  // namespace feedline
