#include "harness/backend.h"
#include "harness/files.h"
#include "harness/fixture.h"
#include "harness/hdf5_file.h"

namespace warpgauge::harness {
namespace {

using hdf5::check;
using hdf5::Handle;

void write_attribute(hid_t object, const std::string& name, hid_t type, const void* value) {
  const Handle space(H5Screate(H5S_SCALAR), "write " + name);
  const Handle attribute(H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT), "write " + name);
  check(H5Awrite(attribute, type, value), "write " + name);
}

void write_text(hid_t object, const std::string& name, const std::string& text) {
  const Handle type(H5Tcopy(H5T_C_S1), "write " + name);
  check(H5Tset_size(type, H5T_VARIABLE), "write " + name);
  check(H5Tset_cset(type, H5T_CSET_UTF8), "write " + name);
  const char* letters = text.c_str();
  write_attribute(object, name, type, &letters);
}

void write_integer(hid_t object, const std::string& name, int64_t value) {
  write_attribute(object, name, H5T_NATIVE_INT64, &value);
}

Handle file_type(Element element) {
  const std::map<Element, hid_t> plain{{Element::bf16, H5T_NATIVE_UINT16}, {Element::fp16, H5T_NATIVE_FLOAT},
                                       {Element::fp32, H5T_NATIVE_FLOAT},  {Element::int16, H5T_NATIVE_INT16},
                                       {Element::int32, H5T_NATIVE_INT32}, {Element::uint32, H5T_NATIVE_UINT32},
                                       {Element::int64, H5T_NATIVE_INT64}};
  Handle type(H5Tcopy(plain.at(element)), "copy a type");
  if (element == Element::fp16) {
    check(H5Tset_fields(type, 15, 10, 5, 0, 10), "define fp16");
    check(H5Tset_size(type, 2), "define fp16");
    check(H5Tset_ebias(type, 15), "define fp16");
  }
  return type;
}

void write_tensor(hid_t group, const TensorSpec& spec, const Tensor& tensor) {
  std::vector<uint64_t> packed(tensor.count() * size_of(spec.type) / 8 + 1);
  host_backend().write(dense_view(packed.data(), spec.type, spec.shape), tensor);
  const std::vector<hsize_t> extents(spec.shape.begin(), spec.shape.end());
  const std::string action = "write " + spec.name;
  const Handle space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr), action);
  const Handle type = file_type(spec.type);
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE), action);
  check(H5Pset_obj_track_times(creation, false), action);
  const Handle dataset(H5Dcreate2(group, spec.name.c_str(), type, space, H5P_DEFAULT, creation, H5P_DEFAULT), action);
  check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, packed.data()), action);
  if (spec.type == Element::bf16) write_text(dataset, "dtype", "bfloat16");
}

}  // namespace

void write_fixture(const std::filesystem::path& path, const Case& problem, const std::string& source) {
  hdf5::initialise();
  // Built in memory, so that only the final atomic write can meet a full disk.
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), "make a property list");
  check(H5Pset_fapl_core(access, 1 << 20, false), "set up a file in memory");
  const Handle file(H5Fcreate("warpgauge fixture in memory", H5F_ACC_TRUNC, H5P_DEFAULT, access),
                    "create a file in memory");
  write_text(file, "op", problem.op->name);
  write_text(file, "source", source);
  write_integer(file, "format_version", kFixtureFormatVersion);
  for (const Parameter& parameter : problem.op->parameters) {
    if (!problem.parameters.contains(parameter.name)) continue;
    const double value = problem.parameters.at(parameter.name);
    if (parameter.kind == Parameter::Kind::real)
      write_attribute(file, parameter.name, H5T_NATIVE_DOUBLE, &value);
    else
      write_integer(file, parameter.name, static_cast<int64_t>(value));
  }
  const Handle inputs(H5Gcreate2(file, "inputs", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), "create a group");
  for (const TensorSpec& spec : problem.inputs) write_tensor(inputs, spec, problem.given.at(spec.name));
  const Handle outputs(H5Gcreate2(file, "outputs", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT), "create a group");
  const Expectations expected = problem.op->reference(problem, nullptr);
  for (const TensorSpec& spec : problem.outputs) write_tensor(outputs, spec, expected.at(spec.name).want);

  check(H5Fflush(file, H5F_SCOPE_GLOBAL), "finish the file");
  const ssize_t bytes = H5Fget_file_image(file, nullptr, 0);
  check(bytes, "finish the file");
  std::string image(bytes, '\0');
  check(H5Fget_file_image(file, image.data(), image.size()), "finish the file");
  write_atomically(path, image);
}

}  // namespace warpgauge::harness
