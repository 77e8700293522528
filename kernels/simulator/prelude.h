// Comes before every simulated kernel, and gives a host compiler what NVRTC has built in.
#pragma once

#include "cuda/atomics.h"
#include "cuda/integers.h"
#include "cuda/keywords.h"
#include "cuda/math.h"
#include "cuda/threads.h"
#include "entry.h"
#include "watched.h"
