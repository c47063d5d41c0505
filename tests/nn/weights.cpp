// The files in files/ come from write_files.py.

#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "../support/checks.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

const std::string kFiles = "tests/files/";

std::string contents_of(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

StateDict parse_safetensors(const std::string& bytes) { return load_safetensors(std::as_bytes(std::span(bytes))); }
Tensor parse_npy(const std::string& bytes) { return load_npy(std::as_bytes(std::span(bytes))); }

std::string little_endian(uint64_t value, std::size_t bytes) { return {reinterpret_cast<const char*>(&value), bytes}; }
std::string safetensors(const std::string& header, const std::string& data = "") {
  return little_endian(header.size(), 8) + header + data;
}
std::string npy(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header + data;
}

/// A header with one tensor.
std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"x":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}}";
}

TEST_CASE("safetensors from Python load, with narrow types widened") {
  const StateDict file = load_safetensors(kFiles + "python.safetensors");
  CHECK(file.size() == 16);
  for (const std::string name : {"float64", "float32", "float16", "bfloat16"}) {
    CHECK(file.at(name).dtype() == (name == "float64" ? DType::f64 : DType::f32));
    CHECK(equal(file.at(name), {0., -1.5, 0x1p-24, 0x1p-14, 49152., kInf, -kInf, kNan}));
  }
  const auto check_integers = [&](const std::string& name, DType dtype, int64_t low, int64_t high) {
    CHECK(file.at(name).dtype() == dtype);
    CHECK(file.at(name).to_vector<int64_t>() == std::vector<int64_t>{low, 1, high});
  };
  check_integers("int64", DType::i64, INT64_MIN, INT64_MAX);
  check_integers("int32", DType::i32, INT32_MIN, INT32_MAX);
  check_integers("int16", DType::i32, INT16_MIN, INT16_MAX);
  check_integers("int8", DType::i32, INT8_MIN, INT8_MAX);
  check_integers("uint64", DType::i64, 0, INT64_MAX);
  check_integers("uint32", DType::i64, 0, UINT32_MAX);
  check_integers("uint16", DType::i32, 0, UINT16_MAX);
  check_integers("uint8", DType::u8, 0, UINT8_MAX);
  CHECK(file.at("bool").dtype() == DType::boolean);
  CHECK(equal(file.at("bool"), {1, 0, 1}));
  CHECK(equal(file.at("scalar"), 2.5));
  CHECK(file.at("empty").shape() == Shape{0, 3});
  CHECK(equal(file.at("größe \"1\""), {{0, 1, 2}, {3, 4, 5}}));
  CHECK(load_safetensors_metadata(kFiles + "python.safetensors") == Metadata{{"note", "naïve\n"}});
}

TEST_CASE("a safetensors header may have white space, any order, unknown fields and unaligned data") {
  const StateDict file = parse_safetensors(safetensors(
      R"({ "a": {"data_offsets": [2, 6], "more": [{"shape": [-1]}], "shape": [], "dtype": "F32"}, "__metadata__": null,
           "\u00e9": {"dtype": "BOOL", "shape": [2], "data_offsets": [0, 2]} }  )",
      "\0\7\0\0\xC0\x3F"s));
  CHECK(equal(file.at("a"), 1.5));
  CHECK(file.at("é").to_vector<uint8_t>() == std::vector<uint8_t>{0, 1});
  CHECK(parse_safetensors(safetensors("{}")).empty());
}

TEST_CASE("a damaged safetensors file is an error that names the cause") {
  const std::string four = "abcd", one_byte = R"({"dtype":"U8","shape":[],"data_offsets":[0,1]})";
  const std::pair<std::string, const char*> cases[] = {
      {little_endian(1000, 8) + "{}", "cut short: the header needs 1000 bytes"},
      {little_endian(UINT64_MAX, 8), "limit of 100 MB"},
      {"PK\3\4abcdefgh", "torch.save"},
      {"version https", "Git LFS"},
      {safetensors("[]"), "not a JSON object"},
      {safetensors("{\"x\":"), "not valid JSON"},
      {safetensors("{\"\xFF\":{}}"), "not valid JSON"},
      {safetensors(R"({"x":3})"), "'x' in its header is not a JSON object"},
      {safetensors(R"({"x":{"dtype":"U8"}})"), "needs a dtype, a shape and two data_offsets"},
      {safetensors(R"({"__metadata__":{"k":1}})"), "invalid 'k'"},
      {safetensors("{\"x\":" + one_byte + ",\"x\":" + one_byte + "}", "a"), "'x' twice"},
      {safetensors("{\"x\":" + one_byte + ",\"y\":" + one_byte + "}", "a"), "the tensors before it end at 1"},
      {safetensors(entry("F32", "1", "1,5"), four + "e"), "starts at offset 1"},
      {safetensors(entry("F32", "1", "0,4"), four + "e"), "1 bytes follow"},
      {safetensors(entry("F32", "2", "0,4"), four), "takes 8 bytes"},
      {safetensors(entry("F32", "1000000000000", "0,4000000000000"), four), "cut short"},
      {safetensors(entry("F32", "4294967296,4294967296", "0,0")), "too large"},
      {safetensors(entry("F32", "-1", "0,4"), four), "invalid 'shape'"},
      {safetensors(entry("F32", "[1]", "0,4"), four), "invalid 'shape'"},
      {safetensors(entry("F32", "1,1,1,1,1,1,1,1,1", "0,4"), four), "more than 8"},
      {safetensors(entry("F8_E4M3", "4", "0,4"), four), "dtype 'F8_E4M3'"},
      {safetensors(entry("U64", "1", "0,8"), little_endian(UINT64_MAX, 8)), "too large for i64"},
  };
  for (const auto& fault : cases) CHECK_ERROR(parse_safetensors(fault.first), fault.second);
  const std::string whole = safetensors(entry("F32", "1", "0,4"), four);
  for (std::size_t size = 0; size < whole.size(); ++size)
    CHECK_ERROR(parse_safetensors(whole.substr(0, size)), "cut short");
  CHECK_ERROR(load_safetensors(kFiles + "none"), "none': cannot open it: No such file");
  CHECK_ERROR(load_safetensors(kFiles), "a folder");
}

TEST_CASE(".npy files from NumPy load, and reel writes the same bytes") {
  for (const char* name : {"v1-f4", "v2-f8-big-endian", "v3-i2-big-endian-fortran", "f2-fortran"}) {
    const Tensor x = load_npy(kFiles + name + ".npy");
    CHECK(equal(x, arange(24).reshape({2, 3, 4})));
    CHECK(x.is_contiguous());
  }
  const Folder folder;
  const StateDict tensors{{"v1-f4", arange(24, here(DType::f32)).reshape({2, 3, 4})},
                          {"scalar", make(-7)},
                          {"empty", zeros({0, 3}, here(DType::u8))},
                          {"bool", make({true, false})}};
  for (const auto& [name, x] : tensors) {
    save_npy(folder.path() + "/x.npy", x);
    CHECK(contents_of(folder.path() + "/x.npy") == contents_of(kFiles + name + ".npy"));
    CHECK(equal(load_npy(kFiles + name + ".npy"), x));
  }
  CHECK(equal(parse_npy(npy(R"({"shape":(2L,),"fortran_order":True,"descr":"u1"})", "\1\2")), {1, 2}));
}

TEST_CASE("a damaged .npy file is an error that names the cause") {
  const auto header = [](const std::string& descr, const std::string& shape) {
    return "{'descr': " + descr + ", 'fortran_order': False, 'shape': (" + shape + "), }\n";
  };
  const std::pair<std::string, const char*> cases[] = {
      {"PK\3\4abcdefgh", ".npz"},
      {"1,2,3\n4,5,6\n", "not a .npy file"},
      {"\x93NUMPY\4\0\0\0"s, "version 4.0"},
      {"\x93NUMPY\2\0\xFF\xFF\xFF\xFF"s, "limit of 1 MiB"},
      {npy("{'descr': '<f4'}"), "lacks"},
      {npy("{'descr': '<f4"), "damaged"},
      {npy("{'descr': '<f4', 'descr': '<f8'}"), "repeated key 'descr'"},
      {npy(header("'|O'", "1,")), "its dtype is '|O'"},
      {npy(header("[('a', '<f4')]", "1,")), "structured"},
      {npy(header("'<f4'", "1000000000000,")), "cut short"},
      {npy(header("'<f4'", "4294967296, 4294967296")), "too large"},
      {npy(header("'<f4'", "-1,")), "negative"},
      {npy(header("'|u1'", "1,"), "ab"), "1 bytes follow"},
  };
  for (const auto& fault : cases) CHECK_ERROR(parse_npy(fault.first), fault.second);
  const std::string whole = npy(header("'<f4'", ""), "abcd");
  for (std::size_t size = 0; size < whole.size(); ++size) CHECK_ERROR(parse_npy(whole.substr(0, size)), "cut short");
}

TEST_CASE("tensors of every dtype and layout survive a save") {
  const Folder folder;
  const std::string path = folder.path() + "/w.safetensors";
  StateDict saved{{"", make(1.5)},
                  {"empty", zeros({2, 0}, here())},
                  {"\"é\"\n", make({1, 2}).expand({3, 2})},
                  {"long", arange(200'000, here()) > 150'000}};
  for (const DType dtype : {DType::f32, DType::f64, DType::i32, DType::i64, DType::u8, DType::boolean}) {
    saved[to_string(dtype)] = arange(15, here()).to(dtype).reshape({3, 5}).transpose(0, 1);
  }
  save_safetensors(path, saved, {{"a", "\\"}, {"b", ""}});
  const StateDict loaded = parse_safetensors(contents_of(path));
  REQUIRE(loaded.size() == saved.size());
  for (const auto& [name, x] : saved) {
    CHECK(loaded.at(name).dtype() == x.dtype());
    CHECK(equal(loaded.at(name), x));
  }
  CHECK(load_safetensors_metadata(path) == Metadata{{"a", "\\"}, {"b", ""}});
  CHECK_ERROR(save_safetensors(path, {{"x", Tensor()}}), "'x' is absent");
  CHECK_ERROR(save_safetensors(path, {{"\xFF", make(1)}}), "UTF-8");
  CHECK_ERROR(save_safetensors(path, {{"__metadata__", make(1)}}), "reserves");
}

TEST_CASE("a save that fails halfway leaves the old file whole, and no other") {
  const Folder folder;
  const std::string path = folder.write("old", "precious");
  const Tensor large = zeros({10'000});
  // A limit on the size of files stands in for a full disk.
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const Finding findings[] = {throws([&] { save_npy(path, large); }, "cannot write"),
                              throws([&] { save_safetensors(path, {{"x", large}}); }, "cannot write")};
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  for (const Finding& finding : findings) CHECK(finding);
  CHECK(contents_of(path) == "precious");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a save keeps a link and the old file's permissions, and replaces only files") {
  const Folder folder;
  const std::string path = folder.write("real", "old"), link = folder.path() + "/link";
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", link);
  save_npy(link, make(3));
  CHECK(fs::is_symlink(link));
  CHECK(equal(load_npy(path), 3));
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_ERROR(save_npy(folder.path(), make(3)), "it is a folder");
  CHECK_ERROR(save_npy(folder.path() + "/no/x", make(3)), "No such file");
}

}  // namespace
}  // namespace test
