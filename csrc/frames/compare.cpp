#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "common/simd.h"
#include "frames/frames.h"

namespace insearch::frames {
namespace {

constexpr int width = thumbnail_width, height = thumbnail_height, side = 8, area = side * side;
constexpr float noise = 3;          // grey levels that say nothing
constexpr float clear = 6;          // a block whose texture or difference reaches this has a full vote
constexpr float least_votes = 12;   // of 48, so that a small thing on a plain ground isn't the whole picture
constexpr float greatest_gain = 2;  // of a change of exposure

constexpr float forgiven = 0.35f;  // the error, as a share of the texture, that motion by part of a pixel leaves

using Image = uint8_t[height][width];

struct Point {
  int x, y;
};

struct Block {
  alignas(64) uint8_t values[area];

  Block() = default;
  Block(const Image& image, Point at) {
    for (int y = 0; y < side; ++y) std::memcpy(values + y * side, &image[at.y + y][at.x], side);
  }
};

int absolute_difference(const uint8_t* a, const uint8_t* b, int count) {
  int sum = 0;
  for (int k = 0; k < count; ++k) sum += std::abs(a[k] - b[k]);
  return sum;
}

float distance(const Block& a, const Block& b) { return float(absolute_difference(a.values, b.values, area)) / area; }

struct Spread {
  float level, texture;  // the mean and the mean absolute deviation
};

Spread level_and_texture(const uint8_t* values, int count) {
  int sum = 0, deviation = 0;
  for (int k = 0; k < count; ++k) sum += values[k];
  const uint8_t mean = uint8_t((sum + count / 2) / count);
  for (int k = 0; k < count; ++k) deviation += std::abs(values[k] - mean);
  return {float(sum) / float(count), float(deviation) / float(count)};
}

float texture(const Block& block) { return level_and_texture(block.values, area).texture; }

uint8_t to_byte(float value) { return uint8_t(std::clamp(int(value + 0.5f), 0, 255)); }

// An image as strips of 8 columns, one from each column on, so that the block at any point is 64 bytes in a row.
class Strips {
 public:
  explicit Strips(const Image& image) {
    for (int x = 0; x <= width - side; ++x)
      for (int y = 0; y < height; ++y) std::memcpy(&strips_[x][y * side], &image[y][x], side);
  }

  int cost(const Block& block, Point at) const {
    return absolute_difference(block.values, &strips_[at.x][at.y * side], area);
  }

  // Moves `best` to wherever within `reach` of `centre` the image is more like `block`.
  void search(const Block& block, Point centre, int reach, Point& best) const {
    int least = cost(block, best);
    for (int x = std::max(0, centre.x - reach); x <= std::min(width - side, centre.x + reach); ++x)
      for (int y = std::max(0, centre.y - reach); y <= std::min(height - side, centre.y + reach); ++y)
        if (const int here = cost(block, {x, y}); here < least) least = here, best = {x, y};
  }

 private:
  uint8_t strips_[width - side + 1][height * side];
};

// The shift, by up to a quarter of the picture, at which `a` best shows the middle of `b`.
Point overall_shift(const Image& a, const Image& b) {
  constexpr int left = width / 4, top = height / 4;
  Point best{0, 0};
  int least = 1 << 30;
  for (int dy = -top; dy <= top; dy += 2)
    for (int dx = -left; dx <= left; dx += 2) {
      int sum = 0;
      for (int y = top; y < height - top; y += 2) sum += absolute_difference(&a[y + dy][left + dx], &b[y][left], 32);
      if (sum < least) least = sum, best = {dx, dy};
    }
  return best;
}

// Counts the blocks whose error is as large as their texture, and the others in proportion.
class Votes {
 public:
  explicit Votes(float forgiven) : forgiven_(forgiven) {}

  void add(float error, float texture) {
    const float weight = std::min(1.0f, std::max(error, texture) / clear);
    wrong_ += weight * std::clamp((error / (texture + noise) - forgiven_) / (1 - forgiven_), 0.0f, 1.0f);
    all_ += weight;
  }
  double share() const { return wrong_ / std::max(all_, least_votes); }

 private:
  float forgiven_, wrong_ = 0, all_ = 0;
};

// `a`'s luma with the brightness and contrast of `b`'s, as far as exposure could account for them.
void expose_like(const Image& a, const Image& b, Image& out) {
  const auto [level, contrast] = level_and_texture(a[0], width * height);
  const auto [wanted_level, wanted_contrast] = level_and_texture(b[0], width * height);
  const float gain = std::clamp((wanted_contrast + 1) / (contrast + 1), 1 / greatest_gain, greatest_gain);
  const float offset = std::clamp(wanted_level - gain * level, -contrast, contrast);
  for (int y = 0; y < height; ++y)
    for (int x = 0; x < width; ++x) out[y][x] = to_byte(gain * a[y][x] + offset);
}

double block_change(const Thumbnail& a, const Image& luma, const Thumbnail& b, int reach) {
  const Strips strips(luma);
  const Point shift = overall_shift(luma, b.planes[0]);
  Votes votes(forgiven);
  for (int y = 0; y < height; y += side)
    for (int x = 0; x < width; x += side) {
      const Point at{x, y};
      const Block block(b.planes[0], at);
      Point from = at;
      const float both_textures = (texture(block) + texture(Block(luma, at))) / 2;
      const auto unmatched = [&] { return float(strips.cost(block, from)) > area * forgiven * both_textures; };
      if (unmatched()) strips.search(block, at, reach, from);
      if ((shift.x || shift.y) && unmatched()) strips.search(block, {x + shift.x, y + shift.y}, reach, from);
      float error = distance(block, Block(luma, from));
      for (int plane : {1, 2}) error += distance(Block(b.planes[plane], at), Block(a.planes[plane], from)) / 2;
      votes.add(error, both_textures);
    }
  return votes.share();
}

// The share of `b` in the mixture of `a` and `b` that is nearest to `mixed`.
float proportion(const Block& a, const Block& mixed, const Block& b) {
  int along = 0, length = 1;
  for (int k = 0; k < area; ++k) {
    const int way = b.values[k] - a.values[k];
    along += way * (mixed.values[k] - a.values[k]), length += way * way;
  }
  return std::clamp(float(along) / float(length), 0.0f, 1.0f);
}

// (1 - share) a + share b. A share over 1 undoes a mixture.
Block mix(const Block& a, const Block& b, float share) {
  Block out;
  for (int k = 0; k < area; ++k) out.values[k] = to_byte(a.values[k] + share * float(b.values[k] - a.values[k]));
  return out;
}

double block_misfit(const Thumbnail& a, const Thumbnail& middle, const Thumbnail& b, int reach) {
  const Image* ends[2] = {&a.planes[0], &b.planes[0]};
  const Strips strips[2] = {Strips(*ends[0]), Strips(*ends[1])};
  Votes votes(0);
  for (int y = 0; y < height; y += side)
    for (int x = 0; x < width; x += side) {
      const Point at{x, y};
      const Block block(middle.planes[0], at);
      Point from[2] = {at, at};
      Block parts[2] = {Block(*ends[0], at), Block(*ends[1], at)};
      for (int end : {0, 1, 0, 1}) {  // take one end out of the mixture, and look for what is left in the other
        const float share = proportion(parts[1 - end], block, parts[end]);
        if (share < 0.2f) continue;
        strips[end].search(mix(parts[1 - end], block, 1 / share), at, reach, from[end]);
        parts[end] = Block(*ends[end], from[end]);
      }
      votes.add(distance(block, mix(parts[0], parts[1], proportion(parts[0], block, parts[1]))), texture(block));
    }
  return votes.share();
}

}  // namespace

int value_range(const Thumbnail& thumbnail) {
  int range = 0;
  for (const Image& plane : thumbnail.planes) {
    uint8_t least = 255, most = 0;
    for (const auto& row : plane)
      for (uint8_t value : row) least = std::min(least, value), most = std::max(most, value);
    range = std::max(range, most - least);
  }
  return range;
}

double difference(const Thumbnail& a, const Thumbnail& b) {
  return double(absolute_difference(a.planes[0][0], b.planes[0][0], width * height)) / (width * height);
}

double change(const Thumbnail& a, const Thumbnail& b, int reach, double least) {
  double result = 0;
  vectorised([&] {
    result = block_change(a, a.planes[0], b, reach);
    if (result < least) return;
    Image exposed;
    expose_like(a.planes[0], b.planes[0], exposed);
    result = std::min(result, block_change(a, exposed, b, reach));
  });
  return result;
}

double misfit(const Thumbnail& a, const Thumbnail& middle, const Thumbnail& b, int reach) {
  double result = 0;
  vectorised([&] { result = block_misfit(a, middle, b, reach); });
  return result;
}

}  // namespace insearch::frames
