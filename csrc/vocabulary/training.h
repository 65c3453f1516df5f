// The parts of training that run on the CPU whichever device searches: growing a forest, and moving the centroids.
//
// The first centroids are a seeded sample. Each iteration grows new trees, searches them at a low effort, and moves
// each centroid to the mean of its descriptors. A descriptor keeps its word unless the new one is nearer, so a poor
// search can't raise the objective. An empty word moves to a descriptor that lies far from its own. The centroids of
// uint8 descriptors are rounded to uint8 when that costs under 0.2% of the objective. Training holds 8 bytes a
// descriptor and about 1 kB a 128-D word. A seed gives the same words on any device, and between machines as far as
// their LAPACK agrees on the principal components.
#pragma once

#include <vector>

#include "vocabulary/forest.h"

namespace insearch::vocabulary {

// Grows `trees` trees over the centroids, and fills the arrays of a Forest with these fanouts. The trees share the
// first level equally. Where they have more nodes than there are words, some words appear once more, in one tree.
void grow_forest(Rows centroids, const Encoder& encoder, const std::vector<int>& fanouts, int trees, uint64_t seed,
                 int8_t* codes, uint16_t* biases, int32_t* words);

// What one iteration of k-means has gathered for each word. Summing residuals keeps float32 sums small and precise.
struct Totals {
  float* residuals;  // [words][dims], the sum of descriptor - centroid
  int64_t* counts;
};

// Takes the words that a search `found` and their `distances`, and updates each descriptor's `words` (-1 for none yet)
// and `distances`: a descriptor keeps its word unless the new one is nearer. Adds the descriptors to the totals, in
// order whatever the number of threads, and returns how many changed word.
int64_t gather(Rows centroids, Rows descriptors, const int32_t* found, int32_t* words, float* distances, Totals totals);

// Writes the mean of each word's descriptors to `moved`, rounded if that holds bytes, and clears the residuals.
void move_centroids(Rows centroids, Totals totals, void* moved, bool bytes);

}  // namespace insearch::vocabulary
