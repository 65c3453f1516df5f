// The CPU's passes over whole planes. Each works in bands of rows that stay in the cache, on the pool's threads.
#pragma once

#include <vector>

#include "features/pyramid.h"

namespace insearch::features {

// Fills every octave of one channel.
void build_pyramid(const Picture& picture, const Pyramid& pyramid, int channel);

std::vector<Keypoint> find_keypoints(const Pyramid& pyramid, bool harris, float threshold);

}  // namespace insearch::features
