#pragma once

#include "clip.hpp"
#include "init.hpp"
#include "schedules.hpp"
