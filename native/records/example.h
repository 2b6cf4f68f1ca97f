// Finds features in a serialised tf.train.Example. Both functions throw Damage on anything else.
#pragma once

#include "records/fields.h"

namespace feedline::records {

// Every feature of the Example. Steps over the contents of byte strings without looking at them.
std::vector<Seen> list_features(Window& data, Range example);

// Fills the last row of each request's column.
void take_features(Window& data, Range example, std::span<const Request> requests,
                   std::vector<Column>& columns);

}  // namespace feedline::records
