#include "webp/macroblock_reader.h"

#include "webp/tables.h"

namespace feedline::webp {
namespace {

// The tree of a block's mode, whose probabilities depend on the modes above and to the left. For
// each node and bit it has the next node, or a mode as ~mode.
constexpr int kModeNodes = 9, kBlockModes = 10;
constexpr int kModeTree[kModeNodes][2] = {
    {~kDc, 1},       {~kTrueMotion, 2}, {~kDown, 3},
    {4, 6},          {~kRight, 5},      {~kDownRight, ~kSteepRight},
    {~kDownLeft, 7}, {~kSteepLeft, 8},  {~kShallowDown, ~kShallowUp}};

constexpr Edge to_mode_node(int context, int node) {
  const int index = context * kModeNodes + node;
  return make_edge(2 * index, kModeProbabilities[index], 0, 0);
}

constexpr auto kModeGraph = [] {
  std::array<Edge, kBlockModes * kBlockModes * kModeNodes * 2> graph{};
  for (size_t i = 0; i < graph.size(); ++i) {
    const int next = kModeTree[i / 2 % kModeNodes][i % 2];
    graph[i] = next < 0 ? make_edge(0, 0, 0, ~next) : to_mode_node(i / 2 / kModeNodes, next);
  }
  return graph;
}();

// Each has its own probabilities. Luma blocks whose first coefficients lie apart start at 1.
enum Kind { kLumaAc, kLumaDc, kChroma, kLuma };

// The nodes for one position in one kind of block. First comes the standard's tree of tokens, once
// for each context. Then come the extra bits of large levels, and the signs of 1 and of the rest.
constexpr int kTokenNodes = 11, kIsEnd = 0, kIsZero = 1;
constexpr uint8_t kExtraProbabilities[] = {159, 165, 145, 173, 148, 140, 176, 155, 140,
                                           135, 180, 157, 141, 134, 130, 254, 254, 243,
                                           230, 196, 177, 153, 140, 133, 130, 129};
constexpr int kExtraBits[] = {1, 2, 3, 4, 5, 11};  // For each category of large levels.
constexpr int kFirstExtra = 3 * kTokenNodes, kSignOfOne = kFirstExtra + sizeof kExtraProbabilities;
constexpr int kSign = kSignOfOne + 1, kNodes = kSign + 1;
constexpr int kBands[16] = {0, 1, 2, 3, 6, 4, 5, 6, 6, 6, 6, 6, 6, 6, 6, 7};

constexpr int node_index(int kind, int position, int node) {
  return (kind * 16 + position) * kNodes + node;
}

// The graph without probabilities. An edge adds its share to the level at its own position.
std::vector<Edge> make_level_graph() {
  std::vector<Edge> graph;
  for (int kind = 0; kind < 4; ++kind) {
    for (int position = 0; position < 16; ++position) {
      const auto to = [&](int node, int addend = 0) {
        return make_edge(2 * node_index(kind, position, node), 0, 16 * position, addend);
      };
      const auto end = [&](int addend) { return make_edge(0, 0, 16 * position, addend); };
      // The next position's context is this level: 0, 1, or more.
      const auto onward = [&](int context, int node, int addend = 0) {
        return position < 15 ? to(kNodes + context * kTokenNodes + node, addend) : end(addend);
      };
      const auto category = [&](int number) {
        int node = kFirstExtra, lowest = 5;
        for (int i = 0; i < number; ++i) node += kExtraBits[i], lowest += 1 << kExtraBits[i];
        return to(node, lowest);
      };
      const auto add_node = [&](Edge zero, Edge one) { graph.insert(graph.end(), {zero, one}); };
      for (int tree = 0; tree < kFirstExtra; tree += kTokenNodes) {
        add_node(end(0), to(tree + kIsZero));
        add_node(onward(0, kIsZero), to(tree + 2));  // A block never ends after a zero.
        add_node(to(kSignOfOne, 1), to(tree + 3));
        add_node(to(tree + 4), to(tree + 6));
        add_node(to(kSign, 2), to(tree + 5));
        add_node(to(kSign, 3), to(kSign, 4));
        add_node(to(tree + 7), to(tree + 8));
        add_node(category(0), category(1));
        add_node(to(tree + 9), to(tree + 10));
        add_node(category(2), category(3));
        add_node(category(4), category(5));
      }
      int following = kFirstExtra;
      for (int bits : kExtraBits) {
        while (bits--) {
          ++following;
          add_node(to(bits ? following : kSign), to(bits ? following : kSign, 1 << bits));
        }
      }
      add_node(onward(1, kIsEnd), onward(1, kIsEnd, Levels::kNegative));
      add_node(onward(2, kIsEnd), onward(2, kIsEnd, Levels::kNegative));
    }
  }
  return graph;
}

}  // namespace

void MacroblockReader::start(FrameHeader& header, int columns) {
  header_ = &header;
  above_.assign(columns, {});
  uint8_t probabilities[4 * 16 * kNodes];
  for (int kind = 0; kind < 4; ++kind) {
    for (int position = 0; position < 16; ++position) {
      uint8_t* const own = probabilities + node_index(kind, position, 0);
      std::memcpy(own, header.probabilities[kind][kBands[position]], kFirstExtra);
      std::ranges::copy(kExtraProbabilities, own + kFirstExtra);
      own[kSignOfOne] = own[kSign] = 128;
    }
    for (int context = 0; context < 3; ++context) {
      const int node = node_index(kind, kind == kLumaAc, context * kTokenNodes + kIsEnd);
      starts_[kind][context] = make_edge(2 * node, probabilities[node], 0, 0);
    }
  }
  if (graph_.empty()) graph_ = make_level_graph();
  for (Edge& edge : graph_) {
    edge &= ~make_edge(0, 255, 0, 0);
    edge |= make_edge(0, probabilities[target_of(edge) / 2], 0, 0);
  }
}

bool MacroblockReader::read(int row, int column, Macroblock& out) {
  BoolReader &modes = header_->modes,
             &levels = header_->coefficients[row & (header_->partitions - 1)];
  Side& above = above_[column];
  if (column == 0) left_ = {};

  out.segment = header_->segments;
  if (header_->has_segment_map) {
    const int upper = modes.bit(header_->segment_probabilities[0]);
    out.segment += 2 * upper + modes.bit(header_->segment_probabilities[1 + upper]);
  }
  const bool is_skipped = header_->has_skip_flags && modes.bit(header_->skip_probability);
  read_modes(above, out);

  out.has_luma = out.has_luma_dc = out.has_chroma = false;
  if (is_skipped) {
    for (Side* side : {&above, &left_}) {
      std::memset(side->has_luma, false, sizeof side->has_luma);
      std::memset(side->has_chroma, false, sizeof side->has_chroma);
      side->has_luma_dc &= out.is_split;
    }
  } else {
    read_levels(levels, above, out);
  }
  return modes.is_sound() && levels.is_sound();
}

void MacroblockReader::read_modes(Side& above, Macroblock& out) {
  BoolReader bits = header_->modes;  // A copy stays in registers.
  if ((out.is_split = !bits.bit(145))) {
    for (int block = 0; block < 16; ++block) {
      Mode &upper = above.modes[block % 4], &left = left_.modes[block / 4];
      uint16_t unused = 0;
      const Edge start = to_mode_node(upper * kBlockModes + left, 0);
      const Edge last = bits.walk(kModeGraph.data(), start, &unused);
      out.block_modes[block] = upper = left = Mode(addend_of(last));
    }
  } else {
    constexpr Mode kWhole[] = {kDc, kCopyDown, kCopyRight, kTrueMotion};
    constexpr Mode kAsNeighbour[] = {kDc, kDown, kRight, kTrueMotion};
    const int upper = bits.bit(156), choice = 2 * upper + bits.bit(upper ? 128 : 163);
    out.luma_mode = kWhole[choice];
    std::ranges::fill(above.modes, kAsNeighbour[choice]);
    std::ranges::fill(left_.modes, kAsNeighbour[choice]);
  }
  out.chroma_mode = !bits.bit(142)   ? kDc
                    : !bits.bit(114) ? kCopyDown
                    : !bits.bit(183) ? kCopyRight
                                     : kTrueMotion;
  header_->modes = bits;
}

void MacroblockReader::read_levels(BoolReader& partition, Side& above, Macroblock& out) {
  BoolReader bits = partition;  // A copy stays in registers.
  const Edge* const graph = graph_.data();
  // Gives whether the block went on past its first position.
  const auto read = [&](Kind kind, bool& upper, bool& left, uint16_t* levels)
                        __attribute__((always_inline)) {
                          const Edge last = bits.walk(graph, starts_[kind][upper + left], levels);
                          return upper = left = place_of(last) > (kind == kLumaAc ? 16 : 0);
                        };
  out.luma = out.chroma = {};
  if (!out.is_split) {
    out.has_luma_dc = read(kLumaDc, above.has_luma_dc, left_.has_luma_dc,
                           out.chroma.values + Macroblock::kLumaDcBlock);
  }
  const Kind luma = out.is_split ? kLuma : kLumaAc;
  for (int i = 0; i < 16; ++i) {
    out.has_luma |= read(luma, above.has_luma[i % 4], left_.has_luma[i / 4], out.luma.values + i);
  }
  for (int i = 0; i < 8; ++i) {
    out.has_chroma |= read(kChroma, above.has_chroma[i / 4][i % 2],
                           left_.has_chroma[i / 4][i / 2 % 2], out.chroma.values + i);
  }
  partition = bits;
}

}  // namespace feedline::webp
