#include "bound_program.h"

#include <algorithm>
#include <stdexcept>

namespace feedline {

BoundProgram::BoundProgram(Program program, std::vector<Input> inputs, std::vector<int> positions,
                           std::span<const Memory> templates)
    : program_(std::move(program)), inputs_(std::move(inputs)), positions_(std::move(positions)) {
  std::ranges::sort(inputs_, {}, &Input::sample);
  const bool has_strays = !inputs_.empty() && (inputs_.front().sample < 0 ||
                                               size_t(inputs_.back().sample) >= positions_.size());
  if (has_strays || !std::ranges::is_sorted(positions_)) {
    throw std::invalid_argument("each input needs a position, and those must ascend");
  }
  find_outputs(program_, templates);
}

void BoundProgram::find_outputs(Program& program, std::span<const Memory> templates) {
  for (Program& view : program.views) find_outputs(view, templates);
  if (!program.views.empty()) return;
  const auto start = reinterpret_cast<uintptr_t>(program.outputs.at(0).data);
  for (size_t i = 0; i < templates.size(); ++i) {
    const size_t offset = start - reinterpret_cast<uintptr_t>(templates[i].bytes.data());
    if (offset < templates[i].bytes.size() && program.outputs.size() == positions_.size()) {
      return outputs_.push_back({&program.outputs, i, templates[i].bytes.size(), offset});
    }
  }
  throw std::invalid_argument("an output lies in no template");
}

std::pair<int, int> BoundProgram::inputs_between(int begin, int end) const {
  const auto first_from = [&](int position) {
    const auto is_before = [&](const Input& input) { return positions_[input.sample] < position; };
    return int(std::ranges::partition_point(inputs_, is_before) - inputs_.begin());
  };
  return {first_from(begin), first_from(end)};
}

std::vector<int> BoundProgram::slots(int begin, int end, int shift) const {
  std::vector<int> slots;
  for (int i = begin; i < end; ++i) slots.push_back(positions_[inputs_.at(i).sample] + shift);
  return slots;
}

std::vector<int> BoundProgram::run(int begin, int end, int shift, std::span<const Memory> arrays) {
  if (begin < 0 || end < begin || size_t(end) > inputs_.size()) {
    throw std::out_of_range("an input is out of range");
  }
  const auto inputs = std::span(inputs_).subspan(begin, end - begin);
  for (const Input& input : inputs) {
    const ptrdiff_t slot = ptrdiff_t(positions_[input.sample]) + shift;
    for (const Output& output : outputs_) {
      if (slot < 0 || output.array >= arrays.size()) throw std::out_of_range("no such slot");
      const auto& [bytes, slots] = arrays[output.array];
      Array& out = (*output.of_samples)[input.sample];
      if (!slots.empty()) {
        out = slots.at(slot);
      } else if (bytes.size() < (slot + 1) * output.slot_bytes) {
        throw std::out_of_range("a slot lies outside its array");
      } else {
        out.data = bytes.data() + slot * output.slot_bytes + output.offset;
      }
    }
  }
  std::vector<int> declined = execute(program_, inputs);
  for (int& sample : declined) sample = positions_[sample] + shift;
  return declined;
}

}  // namespace feedline
