#include "runner/mem_csv.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/files.h"

namespace runner::mem {
namespace {

using namespace std::string_literals;

const std::string header_row = "id,lower,upper,size\n";
const std::string plain_file = header_row + "a,0,3,1024\nb,2,9,1048576\n";

/// The rows as plain CSV, each with offset 0.
std::string rows_of(std::string_view bytes) {
  const Table table = parse_csv(bytes);
  const std::string all = format_csv(table, {.offsets = std::vector<Bytes>(table.ids.size())});
  return all.substr(all.find('\n') + 1);
}

TEST(MemCsv, ReadsWhatSpreadsheetsSave) {
  for (const std::string& form : {
           plain_file,
           "\ufeff" + plain_file,
           plain_file + "\x1a",
           plain_file + "Total,2,12,1049600\n",
           plain_file + "Sum,,,1049600\n",
           "id,lower,upper,size\r\na,0,3,1024\r\nb,2,9,1048576"s,
           "id,lower,upper,size\ra,0,3,1024\rb,2,9,1048576\r"s,
           "sep=;\nid;lower;upper;size\na;0;3;1.024\nb;2,0;9;1.048.576\n"s,
           "id\tlower\tupper\tsize\na\t0\t3\t1,024\nb\t2\t9\t1\u00a0048\u00a0576\n"s,
           "id|lower|upper|size\n \"a\" |0|3|1 024\nb|2|9|1,048,576.00\n"s,
           "id  lower upper size\n a  0  3  1024 \n b  2  9  1048576\n"s,
           "\"id\",\"lower\",\"upper\",\"size\"\n\"a\",0,3,\"1,024\"\nb,2,9,\"1,048,576\"\n"s,
           ",Size ,note, UPPER,Lower,ID,\n,1024,\"x,\ny\",3,0,a,\n,1048576,,9,2,b\n"s,
           "A \"title, with id lower upper size in it\n,,,\n\n" + plain_file,
           (header_row + "\na,0,3,1024\n,,,\n# a 5\" note\n")
               .append(header_row)
               .append("b,2,9,1048576\n\n"),
           header_row + "a,0.0,+3,'1024\nb,2.00,9,1.048576E+06\n",
       }) {
    EXPECT_EQ(rows_of(form), "a,0,3,1024,0\nb,2,9,1048576,0\n") << form;
  }
}

TEST(MemCsv, KeepsIdsAndTheWholeRangeOfNumbers) {
  EXPECT_EQ(rows_of(header_row + "café €,-5,0,0\n"), "café €,-5,0,0,0\n");
  EXPECT_EQ(rows_of(header_row + "007,0,9223372036854775807,1\n"),
            "007,0,9223372036854775807,1,0\n");
  EXPECT_EQ(parse_csv(header_row + "a,0,9.007199254740993E+15,1").buffers.at(0).upper,
            9007199254740993);
  EXPECT_EQ(parse_csv(header_row + "\"a \"\"b\"\",\nc\",0,1,1\n").ids.at(0), "a \"b\",\nc");
  EXPECT_EQ(parse_csv(plain_file + "total,0,1,8\n").ids.size(), 3U);
  EXPECT_TRUE(parse_csv(header_row).buffers.empty());
}

TEST(MemCsv, NamesTheColumnsThatItIgnores) {
  EXPECT_EQ(parse_csv("id,lower,,upper,size,alignment\n").ignored_columns,
            std::vector<std::string>{"alignment"});
}

TEST(MemCsv, TheRestOfTheFileDecidesWhatAMarkMeans) {
  const std::string file = "id;lower;upper;size\na;0;1;2.000\n";
  EXPECT_ERROR(parse_csv(file), Code::format, ":2:", "'2.000'", "ambiguous");
  EXPECT_EQ(parse_csv(file + "b;0;1;1.000.000\n").buffers[0].size, 2000);
  EXPECT_EQ(parse_csv(file + "b;0.000;1;1\n").buffers[0].size, 2);
  EXPECT_ERROR(parse_csv(header_row + "a,0,1,1.500\n"), Code::format, "'1.500'", "ambiguous");
  const std::string commas = header_row + "a,0,1,\"2,000\"\n";
  EXPECT_ERROR(parse_csv(commas), Code::format, "'2,000'", "ambiguous");
  EXPECT_EQ(parse_csv(commas + "b,0,1,\"1,024\"\n").buffers[0].size, 2000);
  EXPECT_EQ(parse_csv(commas + "b,\"0,000\",1,1\n").buffers[0].size, 2);
  EXPECT_ERROR(parse_csv(commas + "b,\"0,0\",1.0,1\n"), Code::format, "'2,000'", "ambiguous");
}

TEST(MemCsv, ABadRowIsNamedByLineAndValue) {
  const auto refuses = [](const std::string& row, std::string_view words) {
    EXPECT_ERROR(parse_csv(plain_file + row, "in.csv"), Code::format, "in.csv:4: ", words) << row;
  };
  refuses("c,0,1,12x", "size '12x' is not a number");
  refuses("c,0,1,\"1,23,4\"", "size '1,23,4' is not a number");
  refuses("c,0,1.5,1", "upper '1.5' is not a whole number");
  refuses("c,0,1,1.05E+06", "'1.05E+06' may have been rounded");
  refuses("c,0,1,9223372036854775808", "does not fit in 64 bits");
  refuses("c,0,1", "size '' is empty");
  refuses("c,0,1,1,024", "has 5 cells");
  refuses("c,4,4,1", "upper 4 must be greater than lower 4");
  refuses("c,0,1,-8", "size -8 is negative");
  refuses("a,0,1,1", "id 'a' is already used on line 2");
  refuses(",0,1,1", "the id is empty");
  refuses("\"c,0,1,1", "never closed");
  refuses("c\"1,0,1,1\nd\"2,0,1,1", "opens in the middle of a cell");
  refuses("c,0,1,\"10,48,576\"", "is not a number");
  refuses("c,0,1,1e-3", "is not a number");
  EXPECT_ERROR(parse_csv(header_row + "\"a\nb\",0,1,1\n\nc,0,1,x"), Code::format, ":5: ");
  EXPECT_ERROR(parse_csv(header_row + "\r\n\n# note\r\n\r\nc,0,1,x"), Code::format, ":6: ");
}

TEST(MemCsv, RefusesWhatIsNoProblemFile) {
  EXPECT_ERROR(parse_csv(""), Code::format, "no header");
  EXPECT_ERROR(parse_csv("a,0,1,1\n"), Code::format, "no header");
  EXPECT_ERROR(parse_csv("title\nid;lower;end;size\n"), Code::format, ":2:", "lacks: upper");
  EXPECT_ERROR(parse_csv("id,lower,upper,size,Size\n"), Code::format, "two columns", "'size'");
  EXPECT_ERROR(parse_csv("PK\3\4"), Code::format, "save the sheet as CSV");
  EXPECT_ERROR(parse_csv("abc\0def"s), Code::format, "zero byte");
}

TEST(MemCsv, AsksForUtf8) {
  EXPECT_ERROR(parse_csv("\xff\xfei\0d\0"s, "in.csv"), Code::format, "in.csv: ", "is UTF-16",
               "save it as UTF-8");
  EXPECT_ERROR(parse_csv(plain_file + "caf\xe9,0,1,1\n", "in.csv"), Code::format, "in.csv: line 4",
               "0xe9", "save it as UTF-8");
}

TEST(MemCsv, WritesAndReadsBack) {
  const test::TempDir folder;
  const Table table{.ids = {"x,\"y\"", "z"}, .buffers = {{0, 2, 3}, {1, 4, 5}}};
  write_csv(folder / "out.csv", table, {.offsets = {5, 0}});
  const std::string written = "id,lower,upper,size,offset\n\"x,\"\"y\"\"\",0,2,3,5\nz,1,4,5,0\n";
  EXPECT_EQ(test::read_file(folder / "out.csv"), written);
  EXPECT_EQ(read_csv(folder / "out.csv").ids, table.ids);

  EXPECT_ERROR(write_csv(folder / "out.csv", table, {}), Code::argument, "0 offsets for 2");
  EXPECT_EQ(test::read_file(folder / "out.csv"), written);
  EXPECT_ERROR(write_csv(folder / "no/out.csv", {}, {}), Code::io, "no/out.csv");
  EXPECT_ERROR(read_csv(folder / "absent.csv"), Code::io, "absent.csv");
  EXPECT_ERROR(read_csv(folder.path()), Code::io, "cannot read");
}

}  // namespace
}  // namespace runner::mem
