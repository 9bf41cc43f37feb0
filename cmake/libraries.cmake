# libopsrunner.so and libopsrunner_models.so. A project that adds this one shares the names of the
# targets, so they all start with opsrunner.
find_package(Threads REQUIRED)

runner_sources(sources src/base)
add_library(opsrunner_base STATIC ${sources})
target_include_directories(opsrunner_base PUBLIC include .)
target_include_directories(opsrunner_base SYSTEM PRIVATE "${OPSRUNNER_UTFCPP_INCLUDE_DIR}")
target_include_directories(opsrunner_base SYSTEM PUBLIC "${OPSRUNNER_FMT_INCLUDE_DIR}"
                           "${OPSRUNNER_JSON_INCLUDE_DIR}")
# fmt 9 drops constexpr under nvcc, and then does not compile as C++20.
target_compile_definitions(opsrunner_base PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>")

# The backends of this build, for the code that has to know.
add_library(opsrunner_backends INTERFACE)
target_compile_definitions(opsrunner_backends INTERFACE RUNNER_WITH_CUDA=${with_cuda}
                           RUNNER_WITH_CUDNN=${with_cudnn})
target_link_libraries(opsrunner_backends INTERFACE opsrunner_cuda)

# The folders of src/, from the bottom up. Each may include only from itself and those before it.
set(layers base core device cache mem_solver ops kernels context graph passes formats runner)
file(GLOB_RECURSE checked CONFIGURE_DEPENDS src/*.h src/*.cuh src/*.cpp src/*.cu)
add_custom_command(OUTPUT layers.checked
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DLAYERS=${layers}"
          -P "${PROJECT_SOURCE_DIR}/cmake/check_layers.cmake"
  COMMAND "${CMAKE_COMMAND}" -E touch layers.checked
  DEPENDS ${checked} cmake/check_layers.cmake COMMENT "Checking the layers of src/" VERBATIM)
add_custom_target(opsrunner_layers DEPENDS layers.checked)

# The sources that this build leaves out, or builds as another target.
set(left_out "^src/device/mpi/|/sm90/")
if(with_cuda)
  string(APPEND left_out "|/no_cuda/")
else()
  string(APPEND left_out "|/cuda/")
endif()
if(with_nccl)
  string(APPEND left_out "|/no_nccl/")
else()
  string(APPEND left_out "|/nccl[/_]")
endif()
if(NOT with_cudnn)
  string(APPEND left_out "|/cudnn_")
endif()

# All layers as objects, so that tests of the internals can link them without compiling them again.
add_library(opsrunner_objects INTERFACE)
add_dependencies(opsrunner_objects opsrunner_layers)
target_link_libraries(opsrunner_objects INTERFACE opsrunner_base opsrunner_backends opsrunner_cudnn
                      Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(opsrunner_objects SYSTEM INTERFACE "${OPSRUNNER_SPDLOG_INCLUDE_DIR}")
list(REMOVE_ITEM layers base)
foreach(layer IN LISTS layers)
  set(target opsrunner_${layer}_layer)
  runner_sources(sources src/${layer})
  list(FILTER sources EXCLUDE REGEX "${left_out}")
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE opsrunner_base opsrunner_backends opsrunner_cudnn)
  target_include_directories(${target} SYSTEM PRIVATE "${OPSRUNNER_SPDLOG_INCLUDE_DIR}")
  runner_precompile(${target})
  target_sources(opsrunner_objects INTERFACE $<TARGET_OBJECTS:${target}>)
endforeach()
target_include_directories(opsrunner_formats_layer SYSTEM PRIVATE "${OPSRUNNER_CSV_INCLUDE_DIR}"
                           "${OPSRUNNER_DLPACK_INCLUDE_DIR}" "${OPSRUNNER_PROTOZERO_INCLUDE_DIR}")

# These use instructions that only sm_90 has, so they are built for it alone.
if(with_cuda)
  runner_sources(sources src/kernels/cuda)
  list(FILTER sources INCLUDE REGEX "/sm90/")
  add_library(opsrunner_sm90 STATIC ${sources})
  set_target_properties(opsrunner_sm90 PROPERTIES CUDA_ARCHITECTURES OFF LINKER_LANGUAGE CXX)
  target_compile_options(opsrunner_sm90 PRIVATE
                         "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")
  target_link_libraries(opsrunner_sm90 PRIVATE opsrunner_base opsrunner_backends)
  target_link_libraries(opsrunner_objects INTERFACE opsrunner_sm90)
endif()

runner_sources(sources src/kernels/cpu)
if(OPSRUNNER_SANITIZE)
  # Optimising instrumented code takes long, and pays only where the tests spend their time.
  foreach(target opsrunner_base opsrunner_kernels_layer opsrunner_mem_solver_layer)
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
else()
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>")
endif()
# wgmma exists in sm_90a alone. The driver prefers that code to sm_90's.
if(cuda_architectures MATCHES "(^|,)90(-real)?(,|$)")
  set_property(SOURCE src/kernels/cuda/attention/attention_tiled.cu APPEND PROPERTY COMPILE_OPTIONS
               "-gencode=arch=compute_90a,code=sm_90a")
endif()
# cudnn-frontend takes minutes to optimise, and its time at run time is all inside cuDNN.
set_property(SOURCE src/kernels/cuda/attention/cudnn_sdpa.cpp PROPERTY COMPILE_OPTIONS
             "$<$<NOT:$<CONFIG:Debug>>:-Og>")
runner_embed(generated/jit_headers.inc src/kernels/cuda/jit/prelude.cuh include/runner/dtype.h
             src/kernels/common/power_of_two.h src/kernels/common/math_functions.h
             src/kernels/common/standalone_functions.h src/kernels/cuda/jit/params.h
             src/kernels/cuda/jit/elements.cuh src/kernels/cuda/jit/packs.cuh
             src/kernels/cuda/jit/rows.cuh)
set_property(SOURCE src/kernels/cuda/jit/source.cpp PROPERTY INCLUDE_DIRECTORIES
             "${CMAKE_CURRENT_BINARY_DIR}/generated")
set_property(SOURCE src/device/build_info.cpp src/kernels/builtin.cpp PROPERTY COMPILE_DEFINITIONS
             RUNNER_WITH_NCCL=${with_nccl} RUNNER_WITH_MPI=${with_mpi}
             RUNNER_VERSION="${PROJECT_VERSION}" RUNNER_CUDA_VERSION="${cuda_version}"
             RUNNER_CUDA_ARCHITECTURES="${cuda_architectures}")

set_property(SOURCE src/device/gpu_cap.cpp PROPERTY COMPILE_DEFINITIONS
             RUNNER_SM80_ON_HOPPER=$<BOOL:${OPSRUNNER_SM80_ON_HOPPER}>)

runner_shared_library(runner opsrunner)
target_link_libraries(opsrunner_runner PRIVATE opsrunner_objects)
if(with_mpi)
  add_dependencies(opsrunner_runner opsrunner_mpi)
endif()

runner_sources(sources models)
runner_shared_library(models opsrunner_models ${sources})
target_link_libraries(opsrunner_models PUBLIC opsrunner_runner
                      PRIVATE opsrunner_base)
runner_precompile(opsrunner_models)
