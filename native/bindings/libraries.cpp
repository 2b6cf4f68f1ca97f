// The C functions that the core borrows from Python packages: ISA-L's inflater, and libwebp.
#include <dlfcn.h>
#include <nanobind/stl/string.h>

#include <atomic>
#include <memory>

#include "png/decoder.h"
#include "webp/decoder.h"

namespace feedline {
namespace {

std::string isal_path, webp_path;

// A function of the library at this path, or of one that it links. The library is loaded on first
// use. There is no lock, which a fork could leave held; loading twice does no harm.
template <class Function>
struct Borrowed {
  const std::string& path;
  const char* name;
  std::atomic<Function*> found = nullptr;

  // Null if there is no such function.
  Function* get() {
    if (void* library = found ? nullptr : dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      found = reinterpret_cast<Function*>(dlsym(library, name));
    }
    return found;
  }
};

// ISA-L's `inflate_state`, of which a caller sets only these first members. It takes 87 kB.
struct InflateState {
  uint8_t* next_out;
  uint32_t avail_out, total_out;
  const uint8_t* next_in;
  uint64_t read_in;
  uint32_t avail_in;
  uint8_t rest[256 << 10];
};

Borrowed<void(InflateState*)> isal_init{isal_path, "isal_inflate_init"};
Borrowed<int(InflateState*)> isal_inflate{isal_path, "isal_inflate"};

bool inflate(png::Bytes stream, std::span<uint8_t> out) {
  if (!isal_init.get() || !isal_inflate.get()) return false;
  if (std::max(stream.size(), out.size()) > INT32_MAX) return false;
  thread_local const std::unique_ptr<InflateState> state(new InflateState);
  isal_init.get()(state.get());
  state->next_in = stream.data(), state->avail_in = stream.size();
  state->next_out = out.data(), state->avail_out = out.size();
  return isal_inflate.get()(state.get()) == 0 && state->avail_out == 0;
}

// libwebp's `WebPDecoderConfig`, with names for the members that are set here. The library refuses
// a version whose layout differs from its own.
struct WebpConfig {
  static constexpr int kVersion = 0x0209, kRgba = 1;

  int input[10];
  struct {
    int colourspace, width, height, is_external_memory;
    uint8_t* rgba;
    int stride;
    size_t size;
    uint8_t rest[80];
  } output;
  struct {
    int bypass_filtering, no_fancy_upsampling, use_cropping;
    int crop_left, crop_top, crop_width, crop_height;
    int rest[12];
  } options;
};
static_assert(sizeof(WebpConfig) == 240);

Borrowed<int(WebpConfig*, int)> webp_init{webp_path, "WebPInitDecoderConfigInternal"};
Borrowed<int(const uint8_t*, size_t, WebpConfig*)> webp_decode{webp_path, "WebPDecode"};

bool decode_webp(webp::Bytes pixels, Rect part, std::span<uint8_t> out, int row_stride) {
  WebpConfig config;
  if (!webp_init.get() || !webp_decode.get()) return false;
  if (!webp_init.get()(&config, WebpConfig::kVersion)) return false;
  auto& [input, output, options] = config;
  output.colourspace = WebpConfig::kRgba, output.is_external_memory = true;
  output.rgba = out.data(), output.size = out.size(), output.stride = row_stride;
  options.use_cropping = true;
  options.crop_top = part.top, options.crop_left = part.left;
  options.crop_height = part.height, options.crop_width = part.width;
  return webp_decode.get()(pixels.data(), pixels.size(), &config) == 0;
}

void use_libraries(const std::string& isal, const std::string& webp) {
  isal_path = isal, webp_path = webp;
  png::use_inflater(inflate);
  webp::use_library(decode_webp);
}

}  // namespace

void bind_libraries(nanobind::module_& module) { module.def("use_libraries", &use_libraries); }

}  // namespace feedline
