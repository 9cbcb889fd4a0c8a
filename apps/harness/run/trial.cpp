#include "harness/run/trial.h"

#include <algorithm>
#include <deque>

#include "harness/base/errors.h"
#include "harness/check/buffers.h"
#include "harness/fixture/fixture.h"
#include "harness/run/timing.h"

namespace warpgauge::harness {
namespace {

// All ones reads as NaN or -1. Those can be right answers, so a second pattern follows.
constexpr uint8_t kFirstPoison = 0xff;
constexpr uint8_t kSecondPoison = 0x5a;
constexpr double kReplaySeconds = 1.5e-3;
constexpr double kMostCalls = 256;
constexpr double kCeilingMargin = 1.05;

std::string dtype_hint(const Case& problem) {
  if (!problem.from_file || problem.dtype != Element::fp32) return "";
  for (const Element type : {Element::bf16, Element::fp16}) {
    const std::string& first_output = problem.outputs.front().name;
    const bool stored_fit = !problem.stored.contains(first_output) || fits(type, problem.stored.at(first_output));
    if (stored_fit && fits(type, problem.given.at(problem.inputs.front().name))) {
      return fmt::format("; its values all fit {0}: if it was computed in that type, try --dtype {0}", name_of(type));
    }
  }
  return "";
}

class Trial {
 public:
  Trial(Backend& backend, const Case& problem, const Implementation& implementation, const std::string& variant,
        const TrialOptions& options, Judge& judge, Result& result)
      : backend_(backend),
        problem_(problem),
        is_reference_(implementation.name == kReference),
        options_(options),
        judge_(judge),
        result_(result),
        variant_(variant),
        workspace_bytes_(implementation.workspace(problem)),
        runner_(implementation.prepare(problem)) {
    add_set();
    result_.workspace_bytes = static_cast<double>(workspace_bytes_);
  }

  void run() {
    try {
      const auto launch = [&] { result_.kernel = runner_.run(sets_.front().call()); };
      check_answer(InputSet::first, launch, "");
      double estimate = 0;
      if (!options_.once) check_repeatable([&] { estimate = backend_.record(launch, false).seconds(); });
      if (options_.timed && !options_.once)
        time_and_recheck(estimate);
      else if (!options_.once && !is_reference_)
        check_answer(InputSet::second, launch, "after its inputs changed, ");
      result_.outcome = Outcome::pass;
      if (is_reference_ && problem_.stored.empty())
        result_.detail = "no stored outputs, so only bounds and repeatability were checked";
    } catch (const WrongResult& wrong) {
      result_.outcome = Outcome::fail;
      result_.detail = wrong.what();
      dump();
    }
    result_.error = worst_.relative_error;
    result_.tolerance_share = worst_.tolerance_share;
  }

 private:
  BufferSet& add_set() {
    sets_.emplace_back(backend_, problem_, workspace_bytes_, options_.guarded);
    sets_.back().call().variant = variant_.empty() ? nullptr : variant_.c_str();
    return sets_.back();
  }

  void execute(const std::function<void()>& launch) {
    BufferSet& buffers = sets_.front();
    if (!options_.once) backend_.stall();
    buffers.poison_outputs();
    if (runner_.stage_inputs) runner_.stage_inputs(buffers.call());
    launch();
    if (runner_.collect_outputs) runner_.collect_outputs(buffers.call());
    backend_.finish();
    buffers.require_intact();
  }

  void check_answer(InputSet set, const std::function<void()>& launch, const std::string& context) {
    BufferSet& buffers = sets_.front();
    buffers.load_inputs(set, kFirstPoison);
    samples_ = take_samples(backend_, buffers.call());
    execute(launch);
    judge_.anticipate(samples_);
    for (suspect_ = 0; suspect_ < samples_.size(); ++suspect_) {
      const Sample& sample = samples_[suspect_];
      Tensors outputs;
      for (const TensorSpec& spec : sample.part.outputs)
        outputs[spec.name] = sample.read(backend_, spec, buffers.call().outputs.at(spec.name).front());
      const Verdict verdict = judge_.against_reference(sample, outputs);
      worst_.include(verdict);
      if (set == InputSet::first && !problem_.stored.empty()) check_stored(sample, outputs, verdict);
      if (!verdict.mismatch.empty()) throw WrongResult(context + "disagrees with the reference: " + verdict.mismatch);
    }
    suspect_ = 0;
    checksums_ = buffers.output_checksums();
  }

  // Says which of the three parties is the odd one out.
  void check_stored(const Sample& sample, const Tensors& outputs, const Verdict& own) {
    const Verdict stored = judge_.stored_against_reference(sample);
    const Verdict mutual = is_reference_ ? stored : judge_.against_stored(sample, outputs);
    if (is_reference_) worst_.include(stored);
    if (!stored.mismatch.empty()) {
      std::string blame = "the stored outputs disagree with the reference";
      if (!is_reference_ && own.mismatch.empty()) blame += ", which this implementation matches";
      if (!own.mismatch.empty())
        blame += mutual.mismatch.empty() ? ", and this implementation matches them"
                                         : ", and this implementation matches neither";
      throw WrongResult(blame + ": " + stored.mismatch + dtype_hint(problem_));
    }
    if (!own.mismatch.empty())
      throw WrongResult("disagrees with the reference, which the stored outputs match: " + own.mismatch);
    if (!mutual.mismatch.empty())
      throw WrongResult("matches the reference but not the stored outputs: " + mutual.mismatch);
  }

  void check_repeatable(const std::function<void()>& launch) {
    sets_.front().load_inputs(InputSet::first, kSecondPoison);
    execute(launch);
    for (const auto& [name, checksum] : sets_.front().output_checksums()) {
      if (checksum != checksums_.at(name)) {
        throw WrongResult(
            name +
            " differs between two runs: part of it is unwritten, written on another stream, or not deterministic");
      }
    }
  }

  void time_and_recheck(double estimate) {
    const bool on_gpu = backend_.stream() != nullptr;
    const int sets =
        on_gpu && !runner_.stage_inputs && estimate < kReplaySeconds ? rotating_sets(problem_.footprint_bytes()) : 1;
    while (std::ssize(sets_) < sets) add_set().load_inputs(InputSet::first, kFirstPoison);
    // A call in place feeds the next one on its buffers, so the last check needs one call per set.
    const bool in_place =
        std::ranges::any_of(problem_.outputs, [](const TensorSpec& spec) { return !spec.overwrites.empty(); });
    const int rounds =
        in_place ? 1
                 : static_cast<int>(std::ceil(std::min(kReplaySeconds / std::max(estimate, 1e-9), kMostCalls) / sets));
    const Replay replay = backend_.record(
        [&] {
          for (int call = 0; call < rounds * sets; ++call) runner_.run(sets_[call % sets].call());
        },
        runner_.capturable);
    // A long call's checks double as repetitions, or the slow baselines would take most of a run.
    const bool is_long = estimate > kMeasuringSeconds;
    std::vector<double> checks;
    if (is_long && replay.timer != "graph") checks.push_back(estimate);
    const auto recheck = [&] {
      const auto timed_replay = [&] { checks.push_back(replay.seconds()); };
      check_answer(InputSet::second, timed_replay, "replayed on new inputs, ");
    };
    if (is_long) recheck();
    const Timing timing = measure(backend_, replay, rounds * sets, checks);
    if (!is_long) recheck();
    report(timing, replay.timer, problem_.footprint_bytes() * sets < backend_.cache_bytes());
  }

  void report(const Timing& timing, const std::string& timer, bool fits_in_cache) {
    const double bytes = problem_.op->bytes(problem_);
    const double seconds = std::max(timing.seconds, 1e-12);
    if (backend_.stream() != nullptr) {
      sets_.clear();
      const double ceiling = memory_ceiling(*gpu().backend);
      result_.ceiling_gb_per_s = ceiling / 1e9;
      result_.pct_of_ceiling = 100 * bytes / seconds / ceiling;
      if (bytes / seconds > kCeilingMargin * ceiling) result_.flags.set(Flag::above_ceiling);
      if (problem_.op->compare_with_copy) {
        result_.vs_cublas = copy_seconds(*gpu().backend, GpuBackend::Copier::cublas, bytes) / seconds;
      }
    }
    result_.time_us = seconds * 1e6;
    result_.noise_pct = timing.noise_pct;
    result_.bytes = bytes;
    result_.gb_per_s = bytes / seconds / 1e9;
    result_.tflop_per_s = problem_.op->flops(problem_) / seconds / 1e12;
    result_.timer = timer;
    if (fits_in_cache) result_.flags.set(Flag::fits_in_l2);
    if (timing.throttled) result_.flags.set(Flag::throttled);
  }

  void dump() {
    if (options_.dump_folder.empty() || samples_.empty()) return;
    std::string name = fmt::format("{}.{}.{}.{}.h5", result_.op, result_.dtype, result_.impl, result_.label);
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '='; }, '_');
    if (name.size() > 200) name = fmt::format("{}.{:x}.h5", name.substr(0, 180), std::hash<std::string>{}(name));
    const std::filesystem::path path = std::filesystem::path(options_.dump_folder) / name;
    write_fixture(path, samples_[suspect_].part,
                  "warpgauge --dump: a failing case's inputs with the reference's outputs");
    result_.add_detail("saved as " + path.string());
  }

  Backend& backend_;
  const Case& problem_;
  bool is_reference_;
  const TrialOptions& options_;
  Judge& judge_;
  Result& result_;
  std::string variant_;
  size_t workspace_bytes_;
  Runner runner_;
  std::deque<BufferSet> sets_;
  std::vector<Sample> samples_;
  size_t suspect_ = 0;
  std::map<std::string, uint64_t> checksums_;
  Verdict worst_;
};

}  // namespace

void run_trial(Backend& backend, const Case& problem, const Implementation& implementation, const std::string& variant,
               const TrialOptions& options, Judge& judge, Result& result) {
  const std::string reason = implementation.declines(problem);
  if (!reason.empty()) throw Declined(reason);
  // Measured before the case's buffers exist: freeing gigabytes of them takes bandwidth for a while afterwards.
  if (options.timed && !options.once && backend.stream() != nullptr) memory_ceiling(*gpu().backend);
  Trial(backend, problem, implementation, variant, options, judge, result).run();
}

}  // namespace warpgauge::harness
