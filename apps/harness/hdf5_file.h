// The little of HDF5 that fixtures need, hardened for files from anywhere.
#pragma once

#include <hdf5.h>

#include <filesystem>

#include "harness/tensor.h"

namespace warpgauge::harness::hdf5 {

// Owns any HDF5 identifier. Refuses, with the library's reason, if the call that made it failed.
class Handle {
 public:
  Handle(hid_t id, const std::string& action);
  Handle(Handle&& other) noexcept : id_(other.id_) { other.id_ = -1; }
  Handle& operator=(Handle&&) = delete;
  ~Handle();
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

void check(int64_t result, const std::string& action);
// Silences HDF5's own printing, and registers the lzf filter in place of loadable ones.
void initialise();

Handle open_file(const std::filesystem::path& path);
std::vector<std::string> children(hid_t group);
// Refuses links that leave the file.
Handle open_child(hid_t group, const std::string& name);

// A string or a single number, as text. Nothing if the attribute is absent.
std::optional<std::string> attribute_text(hid_t object, const std::string& name);

class Dataset {
 public:
  // Refuses storage outside the file.
  Dataset(hid_t group, const std::string& name);

  const Shape& shape() const { return shape_; }
  std::string text() const;
  // The floating type that the dataset holds or is labelled with. `assumed` settles bare 16-bit integers.
  Element floating_type(std::optional<Element> assumed) const;
  Tensor read_floating(Element type) const;
  // Refuses values that `type` cannot hold.
  Tensor read_integers(Element type) const;

 private:
  void require_written() const;
  Tensor read_doubles() const;

  std::string name_;
  Handle dataset_;
  Handle type_;
  Shape shape_;
};

}  // namespace warpgauge::harness::hdf5
