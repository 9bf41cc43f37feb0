# The command, the benchmarks and the examples.
add_library(opsrunner_cli11 INTERFACE)
target_include_directories(opsrunner_cli11 SYSTEM INTERFACE "${OPSRUNNER_CLI11_INCLUDE_DIR}")

runner_sources(sources measure)
add_library(opsrunner_measure STATIC ${sources})
target_link_libraries(opsrunner_measure PRIVATE opsrunner_base)

runner_sources(sources tools)
runner_program(opsrunner ${sources})
runner_link(opsrunner opsrunner_cli11 opsrunner_measure)
runner_precompile(opsrunner)

runner_sources(sources benchmarks/workloads)
runner_program(opsrunner_workloads ${sources})
runner_link(opsrunner_workloads opsrunner_cli11 opsrunner_measure opsrunner_backends)

# The cost models are plain arithmetic, which this program compiles in to fit them without a GPU.
runner_sources(sources benchmarks/policies)
runner_sources(models src/kernels/cuda/policy)
runner_program(opsrunner_policies ${sources} ${models})
runner_link(opsrunner_policies opsrunner_cli11)

file(GLOB sources CONFIGURE_DEPENDS benchmarks/*_bench.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  runner_program(opsrunner_${name} "${source}")
  runner_link(opsrunner_${name} opsrunner_cli11 opsrunner_measure opsrunner_backends)
endforeach()

add_custom_target(opsrunner_examples)
file(GLOB sources CONFIGURE_DEPENDS examples/*.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  runner_program(example_${name} "${source}")
  add_dependencies(opsrunner_examples example_${name})
endforeach()

if(with_cuda)
  target_compile_definitions(example_service PRIVATE WITH_CUDA)
  runner_link(example_service opsrunner_cuda)
  add_library(example_custom_op MODULE examples/custom_op.cu)
  set_target_properties(example_custom_op PROPERTIES PREFIX "" OUTPUT_NAME custom_op
                        LINKER_LANGUAGE CXX)
  runner_link(example_custom_op opsrunner_runner opsrunner_cuda)
  add_dependencies(opsrunner_examples example_custom_op)
endif()
