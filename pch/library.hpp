// Precompiled for the library's files, which would otherwise spend most of their compile time in these headers.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "../autograd/tape/record.hpp"
#include "../tensor/fail.hpp"
