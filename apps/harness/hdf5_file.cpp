#include "harness/hdf5_file.h"

#include <bit>
#include <cstring>
#include <fstream>

#include "harness/errors.h"
#include "harness/lzf.h"

namespace warpgauge::harness::hdf5 {
namespace {

constexpr H5Z_filter_t kLzfFilter = 32000;
constexpr size_t kLongestText = 1 << 16;

std::string innermost_error() {
  std::string reason;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_UPWARD,
      [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
        if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
        return 0;
      },
      &reason);
  return reason;
}

size_t lzf_filter(unsigned flags, size_t /*count*/, const unsigned* /*values*/, size_t bytes, size_t* capacity,
                  void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  const std::vector<uint8_t> plain = lzf_decompress({static_cast<const uint8_t*>(*buffer), bytes});
  void* replacement = plain.empty() ? nullptr : H5allocate_memory(plain.size(), false);
  if (replacement == nullptr) return 0;
  std::memcpy(replacement, plain.data(), plain.size());
  H5free_memory(*buffer);
  *buffer = replacement;
  return *capacity = plain.size();
}

// Reads one value through `read(memory type, destination)`.
template <class Read>
std::string scalar_text(const std::string& name, hid_t type, hid_t space, Read read) {
  const hssize_t count = H5Sget_simple_extent_npoints(space);
  if (count != 1) refuse("{} must be one value, not {}", name, count);
  if (H5Tget_class(type) != H5T_STRING) {
    double value = 0;
    check(read(H5T_NATIVE_DOUBLE, &value), "read " + name + " as a number");
    return fmt::format("{}", value);
  }
  if (H5Tis_variable_str(type) > 0) {
    char* letters = nullptr;
    check(read(type, &letters), "read " + name);
    std::string text = letters == nullptr ? "" : letters;
    H5free_memory(letters);
    return text;
  }
  if (H5Tget_size(type) > kLongestText) refuse("{} is longer than {} bytes", name, kLongestText);
  std::string text(H5Tget_size(type), '\0');
  check(read(type, text.data()), "read " + name);
  return text.substr(0, text.find('\0'));
}

}  // namespace

void check(int64_t result, const std::string& action) {
  if (result < 0) refuse("cannot {}: {}", action, innermost_error());
}

Handle::Handle(hid_t id, const std::string& action) : id_(id) { check(id, action); }

Handle::~Handle() {
  if (id_ >= 0) H5Idec_ref(id_);
}

void initialise() {
  static const H5Z_class2_t lzf{H5Z_CLASS_T_VERS, kLzfFilter, 0, 1, "lzf", nullptr, nullptr, lzf_filter};
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);
  check(H5Zregister(&lzf), "register the lzf filter");
}

Handle open_file(const std::filesystem::path& path) {
  initialise();
  if (!std::filesystem::exists(path)) refuse("no such file");
  if (!std::filesystem::is_regular_file(path)) refuse("not a regular file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) refuse("cannot open it: {}", std::strerror(errno));
  std::string start(64, '\0');
  stream.read(start.data(), std::ssize(start));
  if (stream.gcount() == 0) refuse("the file is empty");
  if (start.starts_with("version https://git-lfs"))
    refuse("this is a Git LFS pointer, not the data; run `git lfs pull`");
  if (H5Fis_hdf5(path.c_str()) <= 0) refuse("not an HDF5 file");
  return {H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT),
          "open it; it is damaged, cut short or still being written"};
}

std::vector<std::string> children(hid_t group) {
  std::vector<std::string> names;
  check(H5Literate(
            group, H5_INDEX_NAME, H5_ITER_INC, nullptr,
            [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
              static_cast<std::vector<std::string>*>(list)->emplace_back(name);
              return 0;
            },
            &names),
        "list a group");
  return names;
}

Handle open_child(hid_t group, const std::string& name) {
  const Handle access(H5Pcreate(H5P_LINK_ACCESS), "make a property list");
  bool external = false;
  H5Pset_elink_cb(
      access,
      [](const char*, const char*, const char*, const char*, unsigned*, hid_t, void* seen) -> herr_t {
        *static_cast<bool*>(seen) = true;
        return -1;
      },
      &external);
  const hid_t child = H5Oopen(group, name.c_str(), access);
  if (external) refuse("{} is a link that points outside the file", name);
  return {child, "open " + name};
}

std::optional<std::string> attribute_text(hid_t object, const std::string& name) {
  if (H5Aexists(object, name.c_str()) <= 0) return std::nullopt;
  const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT), "open " + name);
  return scalar_text(name, Handle(H5Aget_type(attribute), "read " + name),
                     Handle(H5Aget_space(attribute), "read " + name),
                     [&](hid_t type, void* into) { return H5Aread(attribute, type, into); });
}

Dataset::Dataset(hid_t group, const std::string& name)
    : name_(name), dataset_(open_child(group, name)), type_(H5Dget_type(dataset_), "read " + name + " as a dataset") {
  const Handle creation(H5Dget_create_plist(dataset_), "read " + name);
  if (H5Pget_layout(creation) == H5D_VIRTUAL || H5Pget_external_count(creation) > 0)
    refuse("{} has storage that points outside the file", name);
  const Handle space(H5Dget_space(dataset_), "read " + name);
  hsize_t extents[H5S_MAX_RANK];
  const int rank = H5Sget_simple_extent_dims(space, extents, nullptr);
  check(rank, "read the shape of " + name);
  shape_.assign(extents, extents + rank);
}

void Dataset::require_written() const {
  if (count_of(shape_) == 0) return;
  if (H5Dget_storage_size(dataset_) == 0) refuse("{} was created but never written", name_);
  const Handle creation(H5Dget_create_plist(dataset_), "read " + name_);
  if (H5Pget_layout(creation) != H5D_CHUNKED) return;
  hsize_t chunk[H5S_MAX_RANK];
  check(H5Pget_chunk(creation, H5S_MAX_RANK, chunk), "read " + name_);
  hsize_t needed = 1;
  hsize_t present = 0;
  for (size_t axis = 0; axis < shape_.size(); ++axis) needed *= (shape_[axis] + chunk[axis] - 1) / chunk[axis];
  check(H5Dget_num_chunks(dataset_, Handle(H5Dget_space(dataset_), "read " + name_), &present), "read " + name_);
  if (present < needed) refuse("part of {} was never written: it has {} of {} chunks", name_, present, needed);
}

std::string Dataset::text() const {
  require_written();
  return scalar_text(name_, type_, Handle(H5Dget_space(dataset_), "read " + name_), [&](hid_t type, void* into) {
    return H5Dread(dataset_, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, into);
  });
}

Element Dataset::floating_type(std::optional<Element> assumed) const {
  const H5T_class_t kind = H5Tget_class(type_);
  const bool two_bytes = H5Tget_size(type_) == 2;
  const std::optional<std::string> label = attribute_text(dataset_, "dtype");
  const std::optional<Element> labelled = parse_floating_type(label.value_or(""));
  if (kind == H5T_FLOAT && two_bytes) {
    size_t exponent_bits = 0;
    check(H5Tget_fields(type_, nullptr, nullptr, &exponent_bits, nullptr, nullptr), "read the type of " + name_);
    if (exponent_bits != 8 && exponent_bits != 5)
      refuse("{} has a 16-bit float type that is neither bf16 nor fp16", name_);
    return exponent_bits == 8 ? Element::bf16 : Element::fp16;
  }
  if (kind == H5T_FLOAT) return labelled.value_or(Element::fp32);
  if (!two_bytes || (kind != H5T_OPAQUE && kind != H5T_INTEGER)) refuse("{} must hold floating-point numbers", name_);
  if (labelled && labelled != Element::fp32) return *labelled;
  if (kind == H5T_OPAQUE) return Element::bf16;
  if (assumed && assumed != Element::fp32) return *assumed;
  refuse(
      "{} holds 16-bit integers with no dtype attribute that says bfloat16 or float16; pass --dtype bf16 or --dtype "
      "fp16",
      name_);
}

Tensor Dataset::read_doubles() const {
  Tensor tensor(shape_);
  if (tensor.count() > 0)
    check(H5Dread(dataset_, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor.values.data()), "read " + name_);
  return tensor;
}

Tensor Dataset::read_floating(Element type) const {
  require_written();
  if (H5Tget_size(type_) != 2) return read_doubles();
  Tensor tensor(shape_);
  std::vector<uint16_t> bits(tensor.count());
  if (!bits.empty()) check(H5Dread(dataset_, type_, H5S_ALL, H5S_ALL, H5P_DEFAULT, bits.data()), "read " + name_);
  const bool swapped =
      H5Tget_order(type_) == (std::endian::native == std::endian::little ? H5T_ORDER_BE : H5T_ORDER_LE);
  for (size_t at = 0; at < bits.size(); ++at) {
    const uint16_t word = swapped ? std::rotl(bits[at], 8) : bits[at];
    tensor.values[at] = type == Element::bf16 ? decode_bf16(word) : decode_fp16(word);
  }
  return tensor;
}

Tensor Dataset::read_integers(Element type) const {
  require_written();
  Tensor tensor(shape_);
  if (H5Tget_class(type_) == H5T_BITFIELD && tensor.count() > 0) {
    std::vector<uint64_t> words(tensor.count());
    check(H5Dread(dataset_, H5T_NATIVE_B64, H5S_ALL, H5S_ALL, H5P_DEFAULT, words.data()), "read " + name_);
    tensor.values.assign(words.begin(), words.end());
  } else {
    tensor = read_doubles();
  }
  const double span = std::ldexp(1.0, static_cast<int>(8 * size_of(type)));
  const double lowest = type == Element::uint32 ? 0 : -span / 2;
  // PyTorch keeps bit sets in int32, where the top bit reads as a sign.
  const bool signed_bits = type == Element::uint32 && H5Tget_class(type_) == H5T_INTEGER && H5Tget_size(type_) == 4;
  for (int64_t at = 0; at < tensor.count(); ++at) {
    double& value = tensor.values[at];
    if (signed_bits && value < 0) value += span;
    if (value != std::floor(value) || value < lowest || value >= lowest + span) {
      refuse("{} holds {} at flat position {}, which is out of range for {}", name_, value, at, name_of(type));
    }
  }
  return tensor;
}

}  // namespace warpgauge::harness::hdf5
