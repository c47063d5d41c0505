#include <cstdio>
#include <filesystem>

#include "../support/checks.hpp"

namespace test {
namespace {

using data::CsvOptions;
using data::Labels;
using data::parse_csv;
using Names = std::vector<std::string>;

void check_flowers(const std::string& text, const CsvOptions& options = {}, const Names& features = {"a", "b"}) {
  INFO(text);
  const data::Table table = parse_csv(text, options);
  CHECK(equal(table.x, {{1.5, -2.}, {30., 0.25}, {1200., 5.}}));
  CHECK(equal(table.y, {1, 0, 1}));
  CHECK((table.x.dtype() == DType::f32 && table.y.dtype() == DType::i64));
  CHECK(table.class_names == Names{"iris", "rose"});
  CHECK(table.feature_names == features);
}

const std::string kRows = "1.5,-2,rose\n30,0.25,iris\n1200,5,rose\n", kTable = "a,b,Kind\n" + kRows;

TEST_CASE("a table as people save it gives the same result as a clean one") {
  for (const std::string& text : {
           kTable,
           "\xEF\xBB\xBF" + kTable,
           "Flowers of 2024\n\n" + kTable,
           "Exported by,Ann\nRows,3\nNotes,,\n" + kTable,
           "sep=,\n" + kTable + ",,\n\n  \n",
           std::string("a,b,Kind\r\n1.5,-2,rose\r\n\r\n30,0.25,iris\r1200,5,rose"),
           std::string("\"a\",\"b\",\"Kind\"\n\"1.5\",\"-2\",\"rose\"\n30, \"0.25\" ,iris\n1200,5,\" rose\"\n"),
           std::string(" a , b , Kind \n +1.5 , -2. , rose \n3e1,.25,iris\n1.2E+03,005,rose\n"),
           std::string("a;b;Kind\n1,5;-2;rose\n30;0,25;iris\n1200;5;rose\n"),
           std::string("a;b;Kind\n1.5;-2;rose\n30;0.25;iris\n1200;5;rose\n"),
           std::string("a\tb\tKind\n1,5\t-2\trose\n\t\t\n30\t2,5e-1\tiris\n1200\t5\trose\n"),
           std::string("a|b|Kind\n1.5|-2|rose\n30|0.25|iris\n1200|5|rose\n"),
           std::string("a,b,Kind\n\"1,5\",-2,rose\n30,\"0,25\",iris\n1200,5,rose\n"),
           std::string(",Title\n,a,b,Kind,\n,1.5,-2,rose,\n,30,0.25,iris,\n,1200,5,rose,\n"),
       }) {
    check_flowers(text);
    check_flowers(text, {.label = " kIND"});
  }
  check_flowers("Flowers, measured, in May\nInputs,,Output\n" + kTable, {.label = "kind"});
  check_flowers("Flowers, measured, in May\n" + kTable, {.skip_lines = 1});
  check_flowers(
      "id,Kind,a,note,b\nx1,rose,1.5,\"two\nlines, \"\"quoted\"\"\",-2\nx2,iris,30,,0.25\nx3,rose,1200,NA,5\n",
      {.label = "Kind", .ignore = {"ID", "4"}});
  check_flowers("\"a, \"\"cm\"\"\",b,Kind\n" + kRows, {}, {"a, \"cm\"", "b"});
  check_flowers("2019,2020,Kind\n" + kRows, {.label = "kind"}, {"2019", "2020"});
  check_flowers("a b Kind\n1.5 -2 rose\n30 0.25 iris\n1200 5 rose", {.delimiter = ' '});
}

TEST_CASE("the row names of pandas and R are no feature") {
  for (const char* text : {
           ",a,b,Kind\n0,1.5,-2,rose\n1,30,0.25,iris\n2,1200,5,rose\n",
           "...1,a,b,Kind\n1,1.5,-2,rose\n2,30,0.25,iris\n3,1200,5,rose\n",
           "a\tb\tKind\n1\t1.5\t-2\trose\n2\t30\t0.25\tiris\n3\t1200\t5\trose\n",
           ",Unnamed: 0,a,b,Kind\n0,0,1.5,-2,rose\n1,1,30,0.25,iris\n2,2,1200,5,rose\n",
           "\"\";\"a\";\"b\";\"Kind\"\n\"1\";1,5;-2;\"rose\"\n\"2\";30;0,25;\"iris\"\n\"3\";1200;5;\"rose\"\n",
           "\"a\" \"b\" \"Kind\"\n\"1\" 1.5 -2 \"rose\"\n\"2\" 30 0.25 \"iris\"\n\"3\" 1200 5 \"rose\"\n",
       }) {
    check_flowers(text);
    check_flowers(text, {.label = "kind"});
  }
  check_flowers(",0,1,2\n0,1.5,-2,rose\n1,30,0.25,iris\n2,1200,5,rose\n", {}, {"0", "1"});
}

TEST_CASE("text becomes categories, and true and false 1 and 0") {
  const data::Table table = parse_csv("deck,ok,age,y\n2nd,TRUE,18-25,True\n1st,false,18-25,False\n");
  CHECK(table.feature_names == Names{"deck=1st", "deck=2nd", "ok", "age=18-25"});
  CHECK(equal(table.x, {{0, 1, 1, 1}, {1, 0, 0, 1}}));
  CHECK(table.class_names == Names{"False", "True"});
  CHECK(equal(table.y, {1, 0}));
  std::string names = "name,y\n";
  for (int i = 0; i < 1000; ++i) names += "n" + std::to_string(i) + ",1\n";
  CHECK(parse_csv(names).x.size(1) == 1000);
  CHECK_ERROR(parse_csv(names + "more,1\n"), "line 1002, column 1: the limit is 1000 categories");
}

TEST_CASE("the intervals of pandas' and R's cut are categories") {
  const data::Table table =
      parse_csv("age,y\n\"(0, 5]\",\"[0,1)\"\n\"(5, inf]\",\"[1,2]\"\n\"(-0.001, 0]\",\"[0,1)\"\n");
  CHECK(table.feature_names == Names{"age=(-0.001, 0]", "age=(0, 5]", "age=(5, inf]"});
  CHECK(table.class_names == Names{"[0,1)", "[1,2]"});
  CHECK_ERROR(parse_csv("loss,y\n\"(1,200)\",1\n\"(3,400)\",2\n"), "not a plain, finite number");
}

TEST_CASE("a table that is read like an earlier one has its features and classes") {
  const data::Table train =
      parse_csv("id,kind,a=b,size\n1,cat,1,S\n2,dog,2,M\n3,emu,3,5 XL\n", {.label = "kind", .ignore = {"id"}});
  const std::string text = "SIZE;note;kind;a=b\nS;x;emu;1,5\n5 XL;7;dog;2\n";
  const data::Table test = parse_csv(text, {.like = train});
  CHECK(test.feature_names == Names{"a=b", "size=5 XL", "size=M", "size=S"});
  CHECK(equal(test.x, {{1.5, 0., 0., 1.}, {2., 1., 0., 0.}}));
  CHECK((test.class_names == train.class_names && test.label_name == "kind"));
  CHECK(equal(test.y, {2, 1}));
  CHECK(equal(parse_csv(text, {.like = test}).x, test.x));

  const data::Table unlabelled = parse_csv("a=b,size\n4,NA\n", {.missing = data::Missing::nan, .like = train});
  CHECK(equal(where(isnan(unlabelled.x), -1, unlabelled.x), {{4, -1, -1, -1}}));
  CHECK((!unlabelled.y.defined() && unlabelled.class_names == train.class_names));

  const std::pair<std::string, const char*> cases[] = {
      {"kind,a=b,size\ncat,1,S\ncat,1,L\n", "line 3, column 3: `like` has no category 'L'"},
      {"kind,a=b,size\ncat,1,7\ncat,1,7\n", "line 2, column 3: `like` has no category '7'"},
      {"kind,a=b,size\ncat,1,S\nfox,1,S\n", "line 3, column 1: `like` has no class 'fox'"},
      {"kind,a=b,size\ncat,low,S\n", "line 2, column 2: 'low' is text, but `like` has numbers"},
      {"kind,a=b\ncat,1\n", "it has no column 'size'"},
      {"cat,1,S\ndog,2,M\n", "it has no header"},
  };
  for (const auto& fault : cases) CHECK_ERROR(parse_csv(fault.first, {.like = train}), fault.second);
  CHECK_ERROR(parse_csv(text, {.ignore = {"size"}, .like = train}), "no column of its own for the feature 'size'");
  CHECK_ERROR(parse_csv("x,y\n1,2\n", {.like = parse_csv("x,x,y\n1,2,3\n")}), "no column of its own");
}

TEST_CASE("rows that are to be predicted keep their places, and may spell a category in other letter case") {
  const data::Table train = parse_csv("a,b,kind\n1,Yes,cat\n,,\n2,No,dog\n");
  CHECK(equal(train.y, {0, 1}));
  for (const auto& [text, ignore] :
       {std::pair{"a,b\n,\n3,YES\n\n,\n4,no\n", Names{}}, {"a,b,kind\n,,\n3,YES,\n,,\n4,no,\n", Names{"kind"}}}) {
    const data::Table rows = parse_csv(text, {.ignore = ignore, .missing = data::Missing::nan, .like = train});
    CHECK(equal(where(isnan(rows.x), -1, rows.x), {{-1, -1, -1}, {3, 0, 1}, {-1, -1, -1}, {4, 1, 0}}));
    CHECK(!rows.y.defined());
  }
  CHECK_ERROR(parse_csv("a,b\n3,Yes\n,\n4,No\n", {.like = train}), "line 3, column 1: the value is missing");
}

TEST_CASE("a column is categories on request, whatever it holds") {
  const std::string text = "net,children,deck,y\n4G,0,10,1\n3G,3+,2,0\n4G,0,2,1\n";
  CHECK_ERROR(parse_csv(text), "For categories, add it to `categorical`.");
  const data::Table table = parse_csv(text, {.categorical = {"net", "children", "3"}});
  CHECK(table.feature_names == Names{"net=3G", "net=4G", "children=0", "children=3+", "deck=2", "deck=10"});
  CHECK(equal(table.x, {{0, 1, 1, 0, 0, 1}, {1, 0, 0, 1, 1, 0}, {0, 1, 1, 0, 1, 0}}));
  CHECK(equal(parse_csv(text, {.like = table}).x, table.x));
}

TEST_CASE("an earlier table decides whether numbers are classes, and needs the same columns if they have no names") {
  const std::string rows = "1.5,10\n2.5,9\n3.5,3\n";
  const data::Table classes = parse_csv(rows, {.labels = Labels::classes}), numbers = parse_csv(rows);
  CHECK(equal(parse_csv("4.5,10.0\n5.5,9\n", {.like = classes}).y, {2, 1}));
  CHECK(equal(parse_csv("4.5,10.0\n5.5,9\n", {.like = numbers}).y, {10, 9}));
  CHECK_ERROR(parse_csv("4.5,7\n", {.like = classes}), "line 1, column 2: `like` has no class '7'");
  CHECK_ERROR(parse_csv("7,4.5,9\n", {.like = numbers}), "column 3 is not in `like`");
  CHECK_ERROR(parse_csv("y,x\n9,4.5\n", {.like = numbers}), "no column of its own");
}

TEST_CASE("missing values are NaN on request") {
  const CsvOptions options{.missing = data::Missing::nan};
  const Tensor x = parse_csv("a,sex,y\nNA,m,p\n2,,q\n3,f,p\n", options).x;
  CHECK(equal(where(isnan(x), -1, x), {{-1, 0, 1}, {2, -1, -1}, {3, 1, 0}}));
  CHECK(isnan(parse_csv("a,y\n1,2\n3,\n", options).y[1]).item<bool>());
  CHECK_ERROR(parse_csv(kTable + "1,2,NA\n", options), "line 5, column 3: the class is missing");
  CHECK_ERROR(parse_csv("y,a,b\np,1,2\nq,3\n", options), "line 3, column 3: the row ends");
}

TEST_CASE("a table without a header keeps its first row") {
  check_flowers(kRows, {}, {"1", "2"});
  check_flowers("Flowers\n" + kRows, {.label = "3"}, {"1", "2"});
  CHECK(equal(parse_csv("1,5;2,5\n3,5;4\n").x, {{1.5}, {3.5}}));
  CHECK(equal(parse_csv("7,8\n").y, {8}));
  CHECK(equal(parse_csv("0,1,2\n3,4,5\n", {.header = false}).y, {2, 5}));
  CHECK(equal(parse_csv("0,1,2\n3,4,5\n", {.header = true}).y, {5}));
}

TEST_CASE("a doubtful first row or class is never passed over") {
  CHECK_ERROR(parse_csv(",,x\n1,2,x\n3,4,z\n"), "line 1");
  CHECK_ERROR(parse_csv("NA,,\n1,2,x\n3,4,z\n"), "line 1");
  CHECK_ERROR(parse_csv("2019,2020,kind\n1,2,a\n3,4,b\n5,6,a\n7,8,b\n"), "could be a header");
  CHECK_ERROR(parse_csv("<0.1,low\n1,high\n3,mid\n5,high\n"), "line 1");
  CHECK_ERROR(parse_csv("n/a,unknown,x\n1,2,a\n3,4,b\n"), "line 1");
  CHECK_ERROR(parse_csv("x,y\n1,1.1\n2,1.10\n", {.labels = Labels::classes}), "differ only");
}

TEST_CASE("labels are numbers or classes") {
  const std::string text = "y,x\n10,1\n9,2\n10.0,3\n";
  const data::Table numbers = parse_csv(text, {.label = "y", .dtype = DType::f64});
  CHECK((numbers.y.dtype() == DType::f64 && numbers.class_names.empty() && numbers.label_name == "y"));
  CHECK(equal(numbers.y, {10, 9, 10}));
  const data::Table classes = parse_csv(text, {.label = "y", .labels = Labels::classes});
  CHECK(classes.class_names == Names{"9", "10"});
  CHECK(equal(classes.y, {1, 0, 1}));
  CHECK(parse_csv("x,y\n1,a\n2,7\n3,A\n", {.labels = Labels::classes}).class_names == Names{"7", "A", "a"});
  CHECK_ERROR(parse_csv("x,y\n1,2\n2,high\n"), "line 3, column 2: 'high' is not a plain, finite number");
  CHECK_ERROR(parse_csv(kTable, {.labels = Labels::numbers}), "line 2, column 3");
}

TEST_CASE("a table's numbers are the nearest doubles") {
  manual_seed(0);
  const Tensor values = randn({500}, {DType::f64}) * pow(10.0, randint(-4, 12, {500}));
  std::string text = "x,y\n";
  std::vector<double> expected;
  for (const double value : values.data<double>()) {
    char digits[64];
    std::snprintf(digits, sizeof(digits), "%.*f", static_cast<int>(expected.size() % 18), value);
    expected.push_back(std::stod(digits));
    text += std::string(digits) + ",1\n";
  }
  CHECK(parse_csv(text, {.dtype = DType::f64}).x.to_vector<double>() == expected);
}

TEST_CASE("what is missing, damaged or ambiguous in a table is an error with its place") {
  const std::pair<std::string, const char*> cases[] = {
      {kTable + "1,,iris\n", "line 5, column 2: the value is missing"},
      {kTable + "1\n", "line 5, column 2: the row ends after 1"},
      {kTable + "\r\n1,2\n", "line 6, column 3: the row ends after 2 of 3 cells"},
      {kTable + "1,2,N/A\n", "line 5, column 3: the value is missing"},
      {kTable + "NaN,2,iris\n", "line 5, column 1: the value is missing"},
      {kTable + "inf,2,iris\n", "'inf' is not a plain, finite number"},
      {kTable + "1e39,2,iris\n", "too large for f32"},
      {kTable + "1,2 cm,iris\n", "line 5, column 2: '2 cm' is not a plain"},
      {kTable + "0x10,2,iris\n", "'0x10' is not a plain"},
      {kTable + "\"1,234.5\",2,iris\n", "'1,234.5' is not a plain"},
      {kTable + "\"1,234\",2,iris\n", "'1,234' has a ',', but '1.5' on line 2"},
      {kTable + "1,2,iris,4\n", "line 5, column 4: '4' is outside"},
      {kTable + "1,2,\"iris\n", "line 5, column 3: this quote is never closed"},
      {kTable + "1,2,\"iris\n3,4,\"rose\"\n", "line 5, column 3: text follows the closing quote"},
      {kTable + "1,2,\"iris\n3,4,rose\"\n", "runs over several lines"},
      {kTable + "1,2,Iris\n", "'Iris' and 'iris' on line 3 differ only"},
      {kTable + "1,2,iris.\n", "differ only"},
      {kTable + kTable, "line 1, column 1: this line could be a header"},
      {"a,b,Kind\ncm,cm,-\n" + kRows, "line 2, column 1: 'cm' is not a plain"},
      {"a,b,Kind\n,cm,\n" + kRows, "line 2, column 2: 'cm' is not a plain"},
      {"NA,NA,iris\n" + kRows, "line 1, column 1: the value is missing"},
      {"x,2,iris\n" + kRows, "line 1, column 1: this line could be a header"},
      {"x,y,iris\n" + kRows, "line 1, column 1: this line could be a header"},
      {"1,2\n" + kRows, "line 1, column 2: this line fills 2 of 3 columns"},
      {"a,b\n1,5,2\n2,5,1\n", "line 1, column 2: this line fills 2 of 3 columns"},
      {"2019,2020,Kind\n" + kRows + kRows + kRows + kRows + kRows, "this line could be a header"},
      {"0,1,2\n3,4,5\n", "could be a header"},
      {"a,,Kind\n" + kRows, "line 2, column 2: '-2' is outside the table's named columns"},
      {"a,y\n$5,p\n$6,q\n", "line 2, column 1: '$5' is not a plain"},
      {"a,y\n5 kg,p\n6 kg,q\n", "line 2, column 1: '5 kg' is not a plain"},
      {"a,y\n1,\u20AC5\n2,\u20AC6\n", "Labels::classes"},
      {"a,y\nred,p\n7,q\nblue,p\n", "'red' is not a plain, finite number, as '7' on line 3 is"},
      {"a,y\ntrue,p\nmaybe,q\n", "line 3, column 1: 'maybe' is not a plain"},
      {"a,y\nred,p\nRed,q\n", "differ only"},
      {"a,y\n1,caf\xE9\n", "line 2, column 2: the text is not UTF-8"},
      {"a;b;y\n1,5;2;p\n2,5;q\n3,5;2;p\n4,5;2;q\n", "line 1, column 1: this line fills 1 of 2"},
      {"1,2|3|4,5,p\n6,7|8|9,1,p\n", "give the rows one width"},
      {"x,s,e\nx,y,p\nb,s,e\n", "could be a header"},
      {"a;b\n1.234;1\n12.500;0\n", "line 2, column 1: in '1.234', the '.' could mark decimals or thousands"},
      {"a\tb\n1,234\t1\n", "could mark decimals or thousands"},
      {"a,b,Kind\n", "no rows of data"},
      {" \n,,\n", "it is empty"},
      {"1 2 3\n4 5 6\n", "only one column"},
      {std::string("\xFF\xFEx\0,\0", 6), "not UTF-8"},
  };
  for (const auto& fault : cases) CHECK_ERROR(parse_csv(fault.first), fault.second);

  CHECK(close(parse_csv("a;b\n1,234;1\n", {.decimal = ','}).x, {{1.234}}));
  CHECK(close(parse_csv("a;b\n1,234;1\n0,125;1\n").x, {{1.234}, {0.125}}));
  CHECK_ERROR(parse_csv(kTable + kTable, {.header = true}), "line 5, column 1: 'a' is not");
  CHECK_ERROR(parse_csv(kTable, {.decimal = ','}), "the option `decimal`");
  CHECK_ERROR(parse_csv(kTable, {.label = "sort"}), "no column 'sort'. Its 3 columns are 'a', 'b', 'Kind'");
  CHECK_ERROR(parse_csv(kRows, {.label = "rose"}), "it has no header");
  CHECK_ERROR(parse_csv("k,K,k\n1,2,3\n", {.label = "k"}), "several columns are called 'k'");
  CHECK_ERROR(parse_csv(kTable, {.label = "a", .ignore = {"a"}}), "also ignored");
  CHECK_ERROR(parse_csv(kTable, {.ignore = {"a", "b"}}), "no column of features");
  CHECK_ERROR(parse_csv("a,b\n1,5,2\n2,5,1\n", {.header = true}), "this line fills 2 of 3");
  CHECK_ERROR(parse_csv(kTable, {.dtype = DType::i64}), "f32 or f64");
  CHECK_ERROR(parse_csv(std::string(1 << 20, ',') + "1", {.delimiter = ','}), "the limit is 1048576 columns");
}

TEST_CASE("read_csv names the file, and refuses one above its limit unread") {
  const Folder folder;
  CHECK(data::read_csv(folder.write("good.csv", kTable)).label_name == "Kind");
  CHECK_ERROR(data::read_csv(folder.write("bad.csv", kTable + "x")), "bad.csv': line 5, column 2");
  const std::string sparse = folder.write("huge.csv", kTable);
  std::filesystem::resize_file(sparse, (uint64_t{1} << 32) + 1);
  CHECK_ERROR(data::read_csv(sparse), "limit of 4 GiB");
}

TEST_CASE("a header of numbers is not taken for data") {
  const std::string rows = "3,1,0\n5,2,1\n4,7,0\n";
  CHECK_ERROR(parse_csv("2019,2020,2021\n3,1,0\n"), "could be a header");
  CHECK_ERROR(parse_csv("400,450,520\n" + rows), "Set `header`");
  CHECK(parse_csv("400,450,520\n" + rows, {.header = true}).x.size(0) == 3);
  CHECK(parse_csv("1,2,3\n" + rows).x.size(0) == 4);
  CHECK(parse_csv("1,2,3\n4,5,6\n7,8,9\n10,11,12\n").x.size(0) == 4);
}

TEST_CASE("two Unicode spellings of a word do not make two classes") {
  CHECK_ERROR(parse_csv("a,kind\n1,caf\u00E9\n2,cafe\u0301\n"), "differ only in");
  CHECK_ERROR(parse_csv("a,kind\n1,Rose\n2,\uFF32\uFF4Fse\n"), "differ only in");
  CHECK(parse_csv("a,kind\n1,caf\u00E9\n2,caf\u00E8\n3,the\u0301\n").class_names.size() == 3);
}

}  // namespace
}  // namespace test
