#pragma once

#include "jpeg/header.h"

namespace feedline::jpeg {

// 1 to 8. As in Pillow, the EXIF tag comes first and the XMP property second.
int orientation(const Header& header);

}  // namespace feedline::jpeg
