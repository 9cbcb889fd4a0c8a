// Reports as they lie on disk: a run is one file, a folder of files, or the files of its shards.
#pragma once

#include "harness/report/result.h"

namespace warpgauge::harness {

struct Recording {
  struct File {
    std::string path;
    Results results;
  };
  std::vector<File> files;

  std::string name() const;
  Results results() const;
  // Why the run is not whole, or nothing.
  std::string incompleteness() const;
};

// Neighbouring files that are different shards of one split make one recording, and so does each folder.
std::vector<Recording> read_recordings(const std::vector<std::string>& paths);
Recording joined(const std::vector<Recording>& recordings);
std::vector<std::string> paths_of(const std::vector<Recording>& recordings);
// A name also selects its variants, and one that no recording has is refused. Cases that could not be loaded stay.
void keep_implementations(std::vector<Recording>& recordings, const std::vector<std::string>& names);

}  // namespace warpgauge::harness
