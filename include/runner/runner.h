#pragma once

// The whole public API, except the models (runner/models/) and the memory solver's CSV files.
#include "runner/bindings.h"
#include "runner/choices.h"
#include "runner/context.h"
#include "runner/device.h"
#include "runner/error.h"
#include "runner/graph.h"
#include "runner/io.h"
#include "runner/kernel.h"
#include "runner/observer.h"
#include "runner/op_def.h"
#include "runner/ops.h"
#include "runner/ops_runner.h"
#include "runner/plan.h"
#include "runner/quantize.h"
#include "runner/tensor.h"
