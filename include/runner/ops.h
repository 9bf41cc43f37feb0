#pragma once

// The built-in ops. docs/ops.md gives their operands and semantics.
#include "runner/ops/assertion.h"
#include "runner/ops/collectives.h"
#include "runner/ops/elementwise.h"
#include "runner/ops/indexing.h"
#include "runner/ops/math.h"
#include "runner/ops/nn.h"
#include "runner/ops/quantized.h"
#include "runner/ops/reductions.h"
#include "runner/ops/rotary.h"
#include "runner/ops/rounding.h"
#include "runner/ops/serving.h"
#include "runner/ops/transcendental.h"
#include "runner/ops/transformer.h"
#include "runner/ops/views.h"
#include "runner/ops/vision.h"
