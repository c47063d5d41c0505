// Precompiled for the tests.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <reel/reel.hpp>
#include <sstream>
#include <thread>
