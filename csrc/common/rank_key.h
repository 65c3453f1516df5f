// An item and its positive score in one integer. The larger key is the higher score, then the lower item; 0 is none.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/host_device.h"

namespace insearch {

using RankKey = unsigned long long;

template <class To, class From>
INSEARCH_HD To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

INSEARCH_HD RankKey rank_key(float score, uint32_t item) { return RankKey(same_bits<uint32_t>(score)) << 32 | ~item; }
INSEARCH_HD float score_of(RankKey key) { return same_bits<float>(uint32_t(key >> 32)); }
INSEARCH_HD int32_t item_of(RankKey key) { return int32_t(~uint32_t(key)); }  // -1 for none

}  // namespace insearch
