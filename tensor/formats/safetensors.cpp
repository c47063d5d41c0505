#include "safetensors.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "elements.hpp"

namespace reel::detail::core {
namespace {

using Json = nlohmann::json;

constexpr int64_t kHeaderStart = sizeof(uint64_t);
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadata = "__metadata__";

struct Entry {
  std::string name;
  const StoredType* type = nullptr;
  Shape shape;
  Shape offsets;
};

/// Takes the header as a stream of JSON events: a tree of it could be 50 times as large, and would hide repeated keys.
class Header final : public Json::json_sax_t {
 public:
  explicit Header(const Source& source) : source_(source) {
    uint64_t length = 0;
    source.require(0, kHeaderStart, "the length of the header");
    source.read(0, kHeaderStart, &length);
    if (length > kLongestHeader) fail_other_format(length);
    const std::string json = source.read_text(kHeaderStart, length, "the header");
    data_start = kHeaderStart + std::ssize(json);
    Json::sax_parse(json, this);
    require_tiling();
  }

  std::vector<Entry> entries;
  std::map<std::string, std::string> metadata;
  int64_t data_start = 0;

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 1 && !is_ignored()) fail_value();
    if (++depth_ == 2) fields_.clear();
    if (depth_ == 2 && name_ != kMetadata) entries.emplace_back().name = name_;
    return true;
  }
  bool key(std::string& key) override {
    if (depth_ > 2) return true;
    if (!(depth_ == 1 ? names_ : fields_).insert(key).second) source_.fail("its header has {} twice", excerpt(key));
    (depth_ == 1 ? name_ : field_) = key;
    return true;
  }
  bool end_object() override {
    if (depth_-- != 2 || name_ == kMetadata) return true;
    if (!entries.back().type || !fields_.contains("shape") || entries.back().offsets.rank() != 2) {
      source_.fail("its header is damaged: {} needs a dtype, a shape and two data_offsets", excerpt(name_));
    }
    return true;
  }
  bool start_array(std::size_t /*size*/) override {
    if (!is_ignored() && !(depth_ == 2 && is_list())) fail_value();
    ++depth_;
    return true;
  }
  bool end_array() override {
    --depth_;
    return true;
  }
  bool string(std::string& value) override {
    if (depth_ == 2 && name_ == kMetadata) {
      metadata.emplace(field_, std::move(value));
    } else if (depth_ == 2 && field_ == "dtype") {
      entries.back().type = find_stored_type(&StoredType::safetensors_name, value);
      if (!entries.back().type)
        source_.fail("{} has the dtype {}, which does not load", excerpt(name_), excerpt(value));
    } else {
      other_value();
    }
    return true;
  }
  bool number_unsigned(uint64_t value) override {
    if (depth_ != 3 || !is_list() || value > INT64_MAX) return other_value();
    Shape& list = field_ == "shape" ? entries.back().shape : entries.back().offsets;
    if (list.rank() == backend::kMaxRank) {
      source_.fail("the {} of {} has more than {} entries", field_, excerpt(name_), backend::kMaxRank);
    }
    list.push_back(static_cast<int64_t>(value));
    return true;
  }
  bool null() override { return (depth_ == 1 && name_ == kMetadata) || other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other_value(); }
  bool binary(binary_t& /*value*/) override { return other_value(); }
  bool parse_error(std::size_t position, const std::string& token, const Json::exception& /*error*/) override {
    source_.fail("its header is not valid JSON at byte {}, near {}", kHeaderStart + position, excerpt(token));
  }

 private:
  bool is_list() const { return name_ != kMetadata && (field_ == "shape" || field_ == "data_offsets"); }
  /// Whether this is within an unknown field of a tensor, which the reference reader skips too.
  bool is_ignored() const { return depth_ >= 2 && name_ != kMetadata && field_ != "dtype" && !is_list(); }
  bool other_value() const {
    if (!is_ignored()) fail_value();
    return true;
  }

  [[noreturn]] void fail_value() const {
    if (depth_ == 0) source_.fail("its header is not a JSON object");
    if (depth_ == 1) source_.fail("the entry {} in its header is not a JSON object", excerpt(name_));
    source_.fail("{} has an invalid {}", excerpt(name_), excerpt(field_));
  }

  [[noreturn]] void fail_other_format(uint64_t length) const {
    const std::string start = source_.read_text(0, kHeaderStart, "the signature");
    if (start.starts_with("PK") || start.starts_with("\x80\x02")) {
      source_.fail("it looks like a file of torch.save. Save with safetensors.torch.save_file instead.");
    }
    if (start == "version ") source_.fail("it looks like a Git LFS pointer. Fetch the real file with git lfs pull.");
    source_.fail("it is not a safetensors file: its header would have {} bytes, above the limit of 100 MB", length);
  }

  /// The tensors must cover the data with no gap or overlap, so a file cannot ask for more memory than it has bytes.
  void require_tiling() {
    std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.offsets[0], entry.offsets[1]); });
    int64_t end = 0;
    for (const auto& [name, type, shape, offsets] : entries) {
      const int64_t bytes = stored_bytes(source_, shape, *type);
      if (offsets[1] - offsets[0] != bytes) {
        source_.fail("{} is {} {}, which takes {} bytes, but its offsets are {}", excerpt(name), type->safetensors_name,
                     shape, bytes, offsets);
      }
      if (offsets[0] != end) {
        source_.fail("{} starts at offset {}, but the tensors before it end at {}", excerpt(name), offsets[0], end);
      }
      source_.require(data_start + end, bytes, excerpt(name));
      end += bytes;
    }
    if (const int64_t extra = source_.size() - data_start - end) source_.fail("{} bytes follow its last tensor", extra);
  }

  const Source& source_;
  int64_t depth_ = 0;
  std::string name_, field_;
  std::set<std::string> names_, fields_;
};

std::string json_string(const char* op, const std::string& value) {
  try {
    return Json(value).dump();
  } catch (const Json::exception&) {
    fail("{}: names and metadata must be UTF-8, but {} is not", op, excerpt(value));
  }
}

/// Appends an item to the JSON object or array that `json` ends within.
void append(std::string& json, const std::string& item) {
  if (!json.ends_with('{') && !json.ends_with('[')) json += ',';
  json += item;
}

}  // namespace

SafetensorsIndex read_safetensors_index(const Source& source) {
  Header header(source);
  SafetensorsIndex index{{}, std::move(header.metadata)};
  for (const auto& [name, type, shape, offsets] : header.entries) {
    index.arrays.emplace(name, StoredArray{header.data_start + offsets[0], shape, type});
  }
  return index;
}

void write_safetensors(const char* op, const std::string& path, const Safetensors& contents) {
  std::string json = "{";
  if (!contents.metadata.empty()) {
    json += text("\"{}\":{{", kMetadata);
    for (const auto& [key, value] : contents.metadata)
      append(json, json_string(op, key) + ':' + json_string(op, value));
    json += '}';
  }
  // Wide elements first, so that each tensor is aligned for a reader that maps the file.
  std::vector<const Array*> order;
  int64_t end = 0;
  for (const int64_t width : {8, 4, 1}) {
    for (const auto& [name, values] : contents.arrays) {
      if (size_of(values.dtype()) != width) continue;
      if (name == kMetadata) fail("{}: the format reserves the name '{}'", op, kMetadata);
      append(json, text(R"({}:{{"dtype":"{}","shape":[)", json_string(op, name),
                        stored_type(values.dtype()).safetensors_name));
      for (const int64_t size : values.shape()) append(json, std::to_string(size));
      const int64_t start = std::exchange(end, end + values.count() * width);
      json += text(R"(],"data_offsets":[{},{}]}})", start, end);
      order.push_back(&values);
    }
  }
  json += '}';
  while (json.size() % 8 != 0) json += ' ';
  const uint64_t length = json.size();
  if (length > kLongestHeader) fail("{}: names and metadata take {} bytes, above the limit of 100 MB", op, length);

  Replacement file(op, path);
  file.write(&length, sizeof(length));
  file.write(json.data(), json.size());
  for (const Array* values : order) write_elements(file, *values);
  file.commit();
}

}  // namespace reel::detail::core
