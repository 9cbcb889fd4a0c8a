#include "harness/report/recording.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/errors.h"
#include "harness/base/files.h"
#include "harness/base/text.h"
#include "harness/report/csv.h"

namespace warpgauge::harness {
namespace fs = std::filesystem;
namespace {

// The shard that all of a file's rows come from.
std::optional<Shard> shard_of(const Recording::File& file) {
  const std::optional<Shard> first = file.results.empty() ? std::nullopt : file.results.front().shard;
  const auto agrees = [&](const Result& result) {
    return first && result.shard && result.shard->index == first->index && result.shard->count == first->count;
  };
  return std::ranges::all_of(file.results, agrees) ? first : std::nullopt;
}

// A shard that got no case has no row to name it, so an empty file fits beside any shard.
bool continues(const Recording& recording, const Recording::File& file) {
  const std::optional<Shard> shard = shard_of(file);
  if (!shard && !file.results.empty()) return false;
  bool sharded = false;
  for (const Recording::File& earlier : recording.files) {
    const std::optional<Shard> other = shard_of(earlier);
    if (!other && !earlier.results.empty()) return false;
    if (shard && other && (other->count != shard->count || other->index == shard->index)) return false;
    sharded = sharded || other.has_value();
  }
  return sharded || shard.has_value();
}

Recording read_folder(const std::string& folder) {
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (extension_of(entry.path()) == ".csv" && !entry.path().filename().string().starts_with("._"))
      paths.insert(entry.path());
  }
  if (paths.empty()) refuse("{}: the folder holds no .csv file", folder);
  Recording recording;
  for (const fs::path& path : paths) recording.files.push_back({path.string(), read_csv(path).results});
  return recording;
}

}  // namespace

std::string Recording::name() const {
  return files.front().path + (files.size() > 1 ? fmt::format(" and {} more", files.size() - 1) : "");
}

Results Recording::results() const {
  Results all;
  for (const File& file : files) all.insert(all.end(), file.results.begin(), file.results.end());
  return all;
}

std::string Recording::incompleteness() const {
  std::set<int> shards;
  int count = 0;
  int empty_files = 0;
  for (const File& file : files) {
    if (std::ranges::any_of(file.results, [](const Result& result) { return result.flags.has(Flag::partial); }))
      return file.path + " is partial: its run was interrupted";
    empty_files += file.results.empty() ? 1 : 0;
    if (const std::optional<Shard> shard = shard_of(file)) {
      shards.insert(shard->index);
      count = shard->count;
    }
  }
  if (std::ssize(shards) + empty_files >= count) return "";
  return fmt::format("{} is partial: it has only shard {} of {}", name(), fmt::join(shards, ", "), count);
}

std::vector<Recording> read_recordings(const std::vector<std::string>& paths) {
  std::vector<Recording> recordings;
  bool after_file = false;
  for (const std::string& path : paths) {
    const bool is_folder = fs::is_directory(path);
    Recording read = is_folder ? read_folder(path) : Recording{{{path, read_csv(path).results}}};
    if (after_file && !is_folder && continues(recordings.back(), read.files.front()))
      recordings.back().files.push_back(std::move(read.files.front()));
    else
      recordings.push_back(std::move(read));
    after_file = !is_folder;
  }
  return recordings;
}

Recording joined(const std::vector<Recording>& recordings) {
  Recording all;
  for (const Recording& one : recordings) all.files.insert(all.files.end(), one.files.begin(), one.files.end());
  return all;
}

std::vector<std::string> paths_of(const std::vector<Recording>& recordings) {
  std::vector<std::string> paths;
  for (const Recording& recording : recordings) {
    for (const Recording::File& file : recording.files) paths.push_back(file.path);
  }
  return paths;
}

void keep_implementations(std::vector<Recording>& recordings, const std::vector<std::string>& names) {
  if (names.empty()) return;
  std::set<std::string> known;
  const auto unwanted = [&](const Result& result) {
    if (result.impl.empty()) return false;
    const std::string stem = result.impl.substr(0, result.impl.find(':'));
    known.insert({result.impl, stem});
    return std::ranges::count(names, result.impl) + std::ranges::count(names, stem) == 0;
  };
  for (Recording& recording : recordings) {
    for (Recording::File& file : recording.files) std::erase_if(file.results, unwanted);
  }
  for (const std::string& name : names) {
    if (!known.contains(name))
      refuse("no report has the implementation '{}'{}", name, suggest(name, {known.begin(), known.end()}));
  }
}

}  // namespace warpgauge::harness
