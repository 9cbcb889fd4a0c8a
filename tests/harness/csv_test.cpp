#include "harness/report/csv.h"

#include <gtest/gtest.h>

#include <random>

#include "harness/base/errors.h"
#include "harness/base/text.h"
#include "harness/report/columns.h"
#include "harness/report/json.h"
#include "harness/report/merge.h"

namespace warpgauge::harness {
namespace {

const std::vector<std::string> kColumns{"op", "case", "dtype", "impl", "status", "time_us"};

std::string error_of(const std::string& text) {
  try {
    parse_csv(text);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

TEST(Csv, AnyTextSurvivesARoundTrip) {
  std::mt19937 random(1);
  const std::string alphabet = "ab=+-@'\",;\t\n |";
  for (int round = 0; round < 2000; ++round) {
    std::string text;
    for (auto length = random() % 7; length > 0; --length) text += alphabet[random() % alphabet.size()];
    text = trimmed(text);
    ASSERT_EQ(parse_csv(format_csv({kColumns, {{.label = text}}})).results.at(0).label, text);
  }
}

TEST(Csv, TextNeverBecomesAFormula) {
  for (const std::string text : {"=1+1", "+1", "-1", "@A1", " =1"})
    EXPECT_EQ(format_csv({{"case"}, {{.label = text}}}), "case\n'" + text + "\n");
}

TEST(Csv, ReadsWhatASpreadsheetSaves) {
  const Report report = parse_csv(
      "\xef\xbb\xbfNightly "
      "run;;\r\n;;\r\nStatus;Time_us;op;case;dtype;impl;\r\n;;;;;;\r\nPASS;12,5;softmax_fwd;rows=1;bf16;tuned;\r\n");
  ASSERT_EQ(report.results.size(), 1U);
  EXPECT_EQ(report.results[0].time_us, 12.5);
  EXPECT_EQ(report.results[0].outcome, Outcome::pass);
}

TEST(Csv, NamesWhatItCannotRead) {
  const std::string header = "op,case,dtype,impl,status,time_us,noise_pct\n";
  for (const auto& [text, cause] :
       std::map<std::string, std::string>{{"op,case,dtype,impl\n", "column status"},
                                          {header + "a,b,c,d,pass,fast,1\n", "line 2: time_us is 'fast'"},
                                          {header + "a,b,c,d,pass,\"1,234\",0.5\n", "thousands"},
                                          {header + "a,b,c,d,pass,12,5,1\n", "line 2 has 8 cells"},
                                          {header + "a,b,c,d,pass,1\n", "line 2 has 6 cells"},
                                          {header + "a,\"b", "never closed"}}) {
    EXPECT_NE(error_of(text).find(cause), std::string::npos) << text << error_of(text);
  }
}

TEST(Csv, KeepsTheUsersColumnsAndDigits) {
  const std::string text =
      "op,case,dtype,impl,status,time_us,flags,line,My Notes,shard\n"
      "a,b,c,d,pass,1.23456,\"throttled; odd\",-7,=A1 ,east\n";
  EXPECT_EQ(format_csv(parse_csv(text)), text);
}

TEST(Columns, AnUndeclaredNameIsAnError) { EXPECT_THROW(column("time"), std::logic_error); }

TEST(Result, CrossesBetweenProcessesWithoutLoss) {
  const Result sent{.label = std::string("\xff\0x", 3),
                    .outcome = Outcome::refused,
                    .error = HUGE_VAL,
                    .time_us = 1.0 / 3,
                    .flags = {{Flag::throttled}}};
  const Result received = decode_result(encode_result(sent));
  EXPECT_EQ(received.label, sent.label);
  EXPECT_EQ(received.outcome, sent.outcome);
  EXPECT_EQ(received.error, sent.error);
  EXPECT_EQ(received.time_us, sent.time_us);
  EXPECT_EQ(received.noise_pct, std::nullopt);
  EXPECT_EQ(received.flags.known, sent.flags.known);
}

std::string after_merge(const std::string& rows, const std::vector<Rerun>& reruns) {
  const std::string header = "op,case,dtype,impl,status,owner\n";
  return format_csv(merged(parse_csv(header + rows), {}, reruns)).substr(header.size());
}

TEST(Merge, ReplacesOnlyWhatWasRerun) {
  EXPECT_EQ(after_merge("f,a=1 b=2,bf16,x,fail,me\nf,c=1,bf16,x,pass,\nf,c=1,bf16,y,fail,\n",
                        {{{"f", "b=2 a=1", "bf16", "x", Outcome::pass}},
                         {.result = {"f", "c=1", "bf16", "x", Outcome::skipped}, .attempted = false},
                         {{"f", "c=1", "bf16", "y", Outcome::skipped}},
                         {{"f", "c=1", "fp16", "x", Outcome::pass}}}),
            "f,b=2 a=1,bf16,x,pass,me\nf,c=1,bf16,x,pass,\nf,c=1,bf16,y,skipped,\nf,c=1,fp16,x,pass,\n");
}

TEST(Merge, DropsWhatARerunOutdates) {
  const Rerun file{{"f", "in/a.h5", "bf16", "x", Outcome::pass}, true};
  for (const std::string stale : {",./in/a.h5,,,fail,\n", "f,in/a.h5,fp32,x,fail,\n", ",in,,,fail,\n",
                                  "f,in/a.h5,bf16,x,fail,\nf,in/a.h5,bf16,x,fail,\n"})
    EXPECT_EQ(after_merge(stale, {file}), "f,in/a.h5,bf16,x,pass,\n") << stale;
  EXPECT_EQ(after_merge(",f n=1,,,fail,\n", {{{"f", "n=1", "bf16", "x", Outcome::pass}}}), "f,n=1,bf16,x,pass,\n");
  EXPECT_EQ(after_merge("f,a.h5,bf16,x,pass,\nf,a.h5,bf16,y,pass,\n", {{{.label = "a.h5"}, true}}), ",a.h5,,,fail,\n");
}

}  // namespace
}  // namespace warpgauge::harness
