// Instance masks as polygons or runs, and drawing them exactly as pycocotools does.
// fields/instances.py describes the words that they are kept in.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace feedline {

// Every function here throws std::invalid_argument, with the cause, for input that is broken.

struct InstanceLayout {
  std::vector<size_t> starts;  // The first word of each object.
  int height = 0, width = 0;   // Of the image that they were drawn on, if they state it.
};

InstanceLayout instance_layout(std::span<const int32_t> words);

// The run lengths in COCO's string form.
std::vector<int32_t> runs_of_text(std::string_view text);

// Sets bit i % 8 of plane i / 8 wherever object i is. `planes` are zeroed, and without gaps.
void draw_instances(std::span<const int32_t> words, std::span<uint8_t> planes, int height,
                    int width);

// Every eighth of `masks` holds eight objects as bits. Gives each object its own plane of 0 and 1.
void unpack_instances(std::span<uint8_t> masks, size_t plane_size);

}  // namespace feedline
