// Marks in a file's coded data from which decoding can start, so that a window needs no locating.
#pragma once

#include "jpeg/locator.h"

namespace feedline::jpeg {

// `mcus` holds one run for each MCU of the file. Empty if `limit` bytes do not hold a mark a row.
std::vector<uint8_t> write_seek_index(const Header& header, std::span<const Run> mcus,
                                      size_t limit);

// Loads only the data under a rectangle of MCUs, and covers it with runs in the order of the file.
// False if the index is damaged or does not suit the file. Whatever its bytes, the runs start
// inside the stream and cover exactly that rectangle.
bool seek(const Header& header, Bytes index, Rect mcus, Bitstream& stream, std::vector<Run>& runs);

}  // namespace feedline::jpeg
