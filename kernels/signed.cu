// The selective match kernel of csrc/signed/signed.h, over all the segments of a group at once.
//
// `locate_words` gives a thread a word in one segment's directory. In `score_probes`, about as many lanes as a list has
// postings take a probe in one segment, so signatures are read in whole lines. The thread with a document's first match
// in the word scores that document's run. Sums are doubles, whose order of addition is lost in the rounding to float.
// Of a segment that isn't resident, only the lists that the query probes are sent.
#include <algorithm>

#include "common/parallel.h"
#include "resident.cuh"
#include "signed/group.h"
#include "staging.cuh"

namespace insearch {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kMostLists = 1 << 24;  // in a launch

// A segment with its pointers on the GPU. One that isn't resident has no words.
struct Part {
  Directory directory;
  SignedPostings postings;
  int64_t first_document;
};

__device__ int64_t thread_number() { return int64_t(blockIdx.x) * kThreads + threadIdx.x; }

// Writes ranges[part][word], or without `ranges` adds to totals[word].
__global__ void locate_words(const Part* parts, int64_t lists, Words words, Range* ranges, unsigned long long* totals) {
  const int64_t list = thread_number(), number = list % words.size;
  if (list >= lists) return;
  const Directory directory = parts[list / words.size].directory;
  const int64_t slot = directory.bound(words.values[number], 0, directory.size);
  const bool present = directory.has(slot, words.values[number]);
  if (ranges) {
    ranges[list] = present ? Range{directory.starts[slot], directory.starts[slot + 1]} : Range{};
  } else if (present) {
    atomicAdd(totals + number, static_cast<unsigned long long>(directory.frequencies[slot]));
  }
}

__global__ void score_probes(const Part* parts, int64_t lists, int lanes, Query query, const Range* ranges,
                             double* sums) {
  const int64_t list = thread_number() / lanes, probe = list % query.words.size;
  if (list >= lists) return;
  const Part& part = parts[list / query.words.size];
  const SignedPostings postings = part.postings;
  const Signature signature = query.signatures[probe];
  const uint32_t begin = ranges[list].begin, end = ranges[list].end;
  const auto matches = [&](uint32_t at) { return query.kernel[hamming(signature, postings.signatures[at])] > 0; };
  for (uint64_t next = uint64_t(begin) + threadIdx.x % lanes; next < end; next += lanes) {
    uint32_t at = uint32_t(next), earlier = at;
    if (!matches(at)) continue;
    const int document = postings.documents[at];
    while (earlier > begin && postings.documents[earlier - 1] == document && !matches(earlier - 1)) --earlier;
    if ((earlier > begin && postings.documents[earlier - 1] == document) || document >= postings.document_count)
      continue;
    atomicAdd(sums + part.first_document + document,
              double(query.weights[probe] * score_run(postings, signature, query.kernel, at, end)));
  }
}

__global__ void round_sums(const double* sums, int64_t size, float* scores) {
  if (const int64_t at = thread_number(); at < size) scores[at] = float(sums[at]);
}

// A power of two that divides kThreads.
int lanes_for(int64_t postings, int64_t lists) {
  int lanes = 4;
  while (lanes < kThreads && lanes * lists < postings) lanes *= 2;
  return lanes;
}

std::vector<HostBytes> arrays_of(const SignedSegment& segment) {
  const Directory& directory = segment.directory;
  const SignedPostings& postings = segment.postings;
  return {{directory.words, directory.size},
          {directory.starts, directory.size + 1},
          {directory.frequencies, directory.size},
          {postings.documents, postings.size},
          {postings.signatures, postings.size}};
}

Part part_of(const SignedSegment& segment, int64_t first_document) {
  if (!segment.copy) return {};
  const GpuCopy& copy = *segment.copy;
  return {{copy.array<uint32_t>(0), copy.array<uint32_t>(1), copy.array<uint32_t>(2), segment.directory.size},
          {copy.array<uint16_t>(3), copy.array<Signature>(4), segment.postings.size, segment.postings.document_count},
          first_document};
}

// The lists of some rising words, cut out of a segment.
struct Excerpt {
  std::vector<Range> ranges;
  std::vector<uint16_t> documents;
  std::vector<Signature> signatures;

  Excerpt(const SignedSegment& segment, Words words) : ranges(words.size) {
    segment.locate(words, ranges.data());
    const SignedPostings& from = segment.postings;
    for (int64_t i = 0; i < words.size; ++i) {
      if (i && words.values[i] == words.values[i - 1]) {
        ranges[i] = ranges[i - 1];
        continue;
      }
      const uint32_t begin = documents.size();
      require(int64_t(begin) + (ranges[i].end - ranges[i].begin) <= from.size, kDamagedPostings);
      documents.insert(documents.end(), from.documents + ranges[i].begin, from.documents + ranges[i].end);
      signatures.insert(signatures.end(), from.signatures + ranges[i].begin, from.signatures + ranges[i].end);
      ranges[i] = {begin, uint32_t(documents.size())};
    }
  }
};

class GpuGroup : public SignedGroup {
 public:
  explicit GpuGroup(const std::vector<SignedSegment*>& segments) {
    int64_t postings = 0, lists = 0;
    for (SignedSegment* given : segments) {
      const Directory& directory = given->directory;
      SignedSegment segment{directory,        given->postings, given->feature_starts, given->feature_postings,
                            given->positions, nullptr,         given->ranks};
      segment.copy = insearch::resident(given->copy, arrays_of(segment), [&] {
        require(std::is_sorted(directory.starts, directory.starts + directory.size + 1) &&
                    directory.starts[directory.size] <= segment.postings.size,
                kDamagedPostings);
      });
      if (!segment.copy) streamed_.push_back(parts_.size());
      parts_.push_back(part_of(segment, documents()));
      add(segment);
      postings += segment.postings.size, lists += directory.size;
      check_interrupt();
    }
    lanes_ = lanes_for(postings, lists);
    gpu_parts_ = DeviceArray<Part>(parts_.data(), parts_.size());
    synchronize();
  }

  void score(const Query& query, float* scores) const override {
    const int64_t size = query.words.size;
    const GpuCopy copy({{query.words.values, size},
                        {query.signatures, size},
                        {query.weights, size},
                        {query.kernel, kSignatureBits + 1}});
    const Query on_gpu{
        {copy.array<uint32_t>(0), size}, copy.array<Signature>(1), copy.array<float>(2), copy.array<float>(3)};
    DeviceArray<double> sums(documents());
    const DeviceArray<float> rounded(documents());
    shrinking(std::min<int64_t>(size, kMostLists / std::max<size_t>(parts_.size(), 1)), [&](int64_t step) {
      sums.fill_bytes(0);
      for (int64_t begin = 0; begin < size; begin += step) {
        const int64_t end = std::min(begin + step, size);
        if (streamed_.size() < parts_.size()) score_resident(on_gpu.slice(begin, end), sums.data());
        if (!streamed_.empty()) score_streamed(query.slice(begin, end).words, on_gpu.slice(begin, end), sums.data());
      }
    });
    launch(round_sums, ceil_div(documents(), kThreads), kThreads, 0, sums.data(), documents(), rounded.data());
    rounded.download(scores, rounded.size());
  }

 private:
  static DeviceArray<Range> locate(const DeviceArray<Part>& parts, Words gpu_words) {
    DeviceArray<Range> ranges(parts.size() * gpu_words.size);
    launch(locate_words, ceil_div(ranges.size(), kThreads), kThreads, 0, parts.data(), int64_t(ranges.size()),
           gpu_words, ranges.data(), static_cast<unsigned long long*>(nullptr));
    return ranges;
  }

  void add_scores(const Part* parts, const DeviceArray<Range>& ranges, const Query& on_gpu, double* sums) const {
    launch(score_probes, ceil_div(ranges.size() * lanes_, kThreads), kThreads, 0, parts, int64_t(ranges.size()), lanes_,
           on_gpu, ranges.data(), sums);
  }

  void score_resident(const Query& on_gpu, double* sums) const {
    add_scores(gpu_parts_.data(), locate(gpu_parts_, on_gpu.words), on_gpu, sums);
  }

  // Each host thread cuts out a segment's lists, and sends them through its own stream.
  void score_streamed(Words words, const Query& on_gpu, double* sums) const {
    synchronize();
    parallel_for(streamed_.size(), 1, [&](int64_t turn, int64_t) {
      const SignedSegment& segment = segments_[streamed_[turn]];
      const Excerpt excerpt(segment, words);
      Staging staging;
      const DeviceArray<Range> ranges = staging.upload(excerpt.ranges);
      const DeviceArray<uint16_t> documents = staging.upload(excerpt.documents);
      const DeviceArray<Signature> signatures = staging.upload(excerpt.signatures);
      const SignedPostings postings{documents.data(), signatures.data(), int64_t(documents.size()),
                                    segment.postings.document_count};
      const DeviceArray<Part> part =
          staging.upload(std::vector<Part>{{{}, postings, first_documents_[streamed_[turn]]}});
      add_scores(part.data(), ranges, on_gpu, sums);
      staging.wait();
    });
  }

  void count_resident(Words words, int64_t* totals) const override {
    const DeviceArray<uint32_t> values(words.values, words.size);
    DeviceArray<int64_t> counts(words.size);
    counts.fill_bytes(0);
    const int64_t lists = parts_.size() * words.size;
    launch(locate_words, ceil_div(lists, kThreads), kThreads, 0, gpu_parts_.data(), lists,
           Words{values.data(), words.size}, static_cast<Range*>(nullptr),
           reinterpret_cast<unsigned long long*>(counts.data()));
    counts.download(totals, words.size);
  }

  void locate_resident(const std::vector<int>& chosen, Words words, Range* ranges) const override {
    const DeviceArray<uint32_t> values(words.values, words.size);
    std::vector<Part> parts;
    for (int number : chosen) parts.push_back(parts_[number]);
    shrinking(parts.size(), [&](size_t step) {
      for (size_t first = 0; first < parts.size(); first += step) {
        const DeviceArray<Part> some(&parts[first], std::min(step, parts.size() - first));
        const DeviceArray<Range> found = locate(some, {values.data(), words.size});
        found.download(ranges + first * words.size, found.size());
      }
    });
  }

  std::vector<Part> parts_;
  std::vector<size_t> streamed_;
  DeviceArray<Part> gpu_parts_;
  int lanes_;
};

}  // namespace

std::unique_ptr<SignedGroup> make_group(const std::vector<SignedSegment*>& segments) {
  return std::make_unique<GpuGroup>(segments);
}

}  // namespace insearch
