#include "op.h"

namespace feedline {
namespace {

// Changes nothing. It lets a JPEG be decoded at a reduced size where the ops after it allow that.
class Draft : public PixelOp {
 public:
  explicit Draft(Args&) {}

  std::optional<int> most_halvings(Shape, int) const override { return {}; }
  bool keeps_rows(Shape, Rect, int) const override { return true; }
  bool allows_draft() const override { return true; }

  Image apply(const Image& in, Rect, int, Scratch&) const override { return in; }
};

const Register<Draft> draft("Draft");

}  // namespace
}  // namespace feedline
