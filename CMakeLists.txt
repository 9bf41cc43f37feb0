cmake_minimum_required(VERSION 3.25)
project(opsrunner VERSION 0.1.0 DESCRIPTION "Runs graphs of tensor operations on NVIDIA GPUs"
        LANGUAGES CXX)

set(OPSRUNNER_CUDA AUTO CACHE STRING "Build the GPU backend: AUTO, ON or OFF")
set_property(CACHE OPSRUNNER_CUDA PROPERTY STRINGS AUTO ON OFF)
option(OPSRUNNER_PROGRAMS "Build the command, the benchmarks and the examples"
       ${PROJECT_IS_TOP_LEVEL})
option(OPSRUNNER_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OPSRUNNER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(OPSRUNNER_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/cuda.cmake)
include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
include(cmake/embed.cmake)
include(cmake/libraries.cmake)
if(OPSRUNNER_PROGRAMS)
  include(cmake/programs.cmake)
endif()
if(OPSRUNNER_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
