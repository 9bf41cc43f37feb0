#pragma once

// Everything that tests share, in namespace runner::test.
#include "support/devices.h"
#include "support/errors.h"
#include "support/files.h"
