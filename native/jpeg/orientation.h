#pragma once

#include "jpeg/header.h"

namespace feedline::jpeg {

// 1 to 8. As in Pillow, the EXIF tag comes first and the XMP property second.
int orientation(Bytes exif, Bytes xmp);
inline int orientation(const Header& header) { return orientation(header.exif, header.xmp); }

}  // namespace feedline::jpeg
