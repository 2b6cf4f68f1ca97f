// A program with the inputs of a chunk of samples, which threads run a few samples at a time.
//
// It is planned before the batches have memory. So its outputs point into templates, each of which
// is laid out like one slot of a batch's array, and `run` is told the real arrays.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "program.h"

namespace feedline {

class BoundProgram {
 public:
  // An array of a batch. Where its samples differ in size, each slot is described instead.
  struct Memory {
    std::span<uint8_t> bytes;
    std::vector<Array> slots = {};
  };

  // `positions` has each sample's position in the chunk, ascending. A sample may lack an input.
  BoundProgram(Program program, std::vector<Input> inputs, std::vector<int> positions,
               std::span<const Memory> templates);
  BoundProgram(const BoundProgram&) = delete;

  // The numbers of the inputs whose positions lie from `begin` to `end`.
  std::pair<int, int> inputs_between(int begin, int end) const;

  // The slots of the inputs from `begin` to `end`. A slot is a position plus `shift`.
  std::vector<int> slots(int begin, int end, int shift) const;

  // Runs these inputs into their slots, and gives the slots whose files the decoder declined.
  // Calls for different inputs may run at once.
  std::vector<int> run(int begin, int end, int shift, std::span<const Memory> arrays);

 private:
  // Where one view's output lies.
  struct Output {
    std::vector<Array>* of_samples;
    size_t array, slot_bytes, offset;
  };

  void find_outputs(Program& program, std::span<const Memory> templates);

  Program program_;
  std::vector<Input> inputs_;
  std::vector<int> positions_;
  std::vector<Output> outputs_;
};

}  // namespace feedline
