#include "harness/report/csv.h"

#include <gtest/gtest.h>

#include <random>

#include "harness/base/errors.h"
#include "harness/base/text.h"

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
    ASSERT_EQ(parse_csv(format_csv({kColumns, {{{"case", text}, {"status", kPass}}}})).rows.at(0).get("case"), text);
  }
}

TEST(Csv, TextNeverBecomesAFormula) {
  for (const std::string text : {"=1+1", "+1", "-1", "@A1", " =1"})
    EXPECT_EQ(format_csv({{"case"}, {{{"case", text}}}}), "case\n'" + text + "\n");
}

TEST(Csv, ReadsWhatASpreadsheetSaves) {
  const Report report = parse_csv(
      "\xef\xbb\xbfNightly "
      "run;;\r\n;;\r\nStatus;Time_us;op;case;dtype;impl;\r\n;;;;;;\r\nPASS;12,5;softmax_fwd;rows=1;bf16;tuned;\r\n");
  ASSERT_EQ(report.rows.size(), 1U);
  EXPECT_EQ(report.rows[0].get("time_us"), "12.5");
  EXPECT_EQ(report.rows[0].get("status"), kPass);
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

TEST(Csv, MergeReplacesOnlyWhatWasRerun) {
  const auto row = [](const char* label, const char* status, const char* time) {
    return Row{{"case", label}, {"status", status}, {"time_us", time}};
  };
  const Report report =
      merged({kColumns, {row("a=1 b=2", kPass, "1"), row("c=1", kPass, "2")}},
             {kColumns, {row("b=2 a=1", kPass, "3"), row("c=1", kSkipped, ""), row("d=1", kPass, "4")}});
  EXPECT_EQ(report.rows, (Rows{row("b=2 a=1", kPass, "3"), row("c=1", kPass, "2"), row("d=1", kPass, "4")}));
}

}  // namespace
}  // namespace warpgauge::harness
