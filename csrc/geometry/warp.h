// The pixel loops of the second look, which lays hits over an example and compares their colours.
#pragma once

#include <cstdint>

namespace insearch {

struct Size {
  int64_t width, height;
};

// Writes what lies within a quadrilateral of an RGB picture as four planes of `size`: red, green, blue and opacity.
// `corners` has x and y in pixels, from the top left one round. A pixel is the mean of those of its four samples that
// lie within the picture, and its opacity is their number.
void warp_outline(const uint8_t* picture, Size source, const double* corners, Size size, uint8_t* planes);

// Writes the distance from each pixel of `example` to the nearest colour of `other` within one pixel of its place, or
// `most` if that is less. Both have three planes.
void nearest_colours(const float* example, const float* other, Size size, float most, float* distances);

}  // namespace insearch
