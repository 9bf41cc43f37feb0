# The command, the benchmarks and the examples.
find_path(OPSRUNNER_CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
add_library(runner_cli11 INTERFACE)
target_include_directories(runner_cli11 SYSTEM INTERFACE "${OPSRUNNER_CLI11_INCLUDE_DIR}")
target_include_directories(runner_cli11 INTERFACE "${PROJECT_SOURCE_DIR}")

runner_sources(sources tools)
if(sources)
  runner_program(opsrunner ${sources})
  runner_link(opsrunner runner_cli11)
  runner_precompile(opsrunner)
endif()

runner_sources(sources benchmarks/workloads)
if(sources)
  runner_program(opsrunner_workloads ${sources})
  runner_link(opsrunner_workloads runner_cli11 runner_backends)
endif()

file(GLOB sources CONFIGURE_DEPENDS benchmarks/*_bench.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  runner_program(opsrunner_${name} "${source}")
  runner_link(opsrunner_${name} runner_cli11 runner_backends)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS examples/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  runner_program(example_${name} "${source}")
endforeach()

if(with_cuda)
  add_library(example_custom_op MODULE examples/custom_op.cu)
  set_target_properties(example_custom_op PROPERTIES PREFIX "" OUTPUT_NAME custom_op
                        LINKER_LANGUAGE CXX)
  runner_link(example_custom_op runner runner_cuda)
endif()
