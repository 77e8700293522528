// Under a boolean mask or a tc.Mask, each tile has a list of the steps that it must take, from the
// last backwards. mask_survey.cuh and list_steps.cuh make them.
//
// A list is its length, its entries and two spare words, so that readers may look ahead. An entry
// is a step's first line, plus 1 if the mask hides a part of it. Before all lists comes an entry
// for a step of lines that do not exist.
#pragma once

#include "core/types.cuh"

namespace tc::attention {

constexpr int kListOverhead = 3;

struct ListEntry {
  int word;

  TC_DEVICE int first() const { return word & ~1; }
  TC_DEVICE bool is_partial() const { return word & 1; }
};

struct StepLists {
  const int* words;
  i64 batch_stride, head_stride, tile_stride;

  // The place of a list's first entry.
  TC_DEVICE int find(int batch, int head, int tile) const {
    return 2 + batch * int(batch_stride) + head * int(head_stride) + tile * int(tile_stride);
  }
  TC_DEVICE int length(int first_place) const { return words[first_place - 1]; }
  TC_DEVICE ListEntry at(int place) const { return {words[place]}; }
};

}  // namespace tc::attention
