# libopsrunner.so and libopsrunner_models.so. A project that adds this one shares the names of the
# targets, so they all start with opsrunner.
find_package(Threads REQUIRED)

# Only the headers of these are used, so that no copy in a host process can clash with ours.
find_path(OPSRUNNER_FMT_INCLUDE_DIR fmt/format.h REQUIRED)
find_path(OPSRUNNER_SPDLOG_INCLUDE_DIR spdlog/spdlog.h REQUIRED)
find_path(OPSRUNNER_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)

runner_sources(sources src/base)
add_library(opsrunner_base STATIC ${sources})
target_include_directories(opsrunner_base PUBLIC include src)
target_include_directories(opsrunner_base SYSTEM PRIVATE "${OPSRUNNER_JSON_INCLUDE_DIR}")
target_include_directories(opsrunner_base SYSTEM PUBLIC "${OPSRUNNER_FMT_INCLUDE_DIR}")
# fmt 9 drops constexpr under nvcc, and then does not compile as C++20.
target_compile_definitions(opsrunner_base PUBLIC "$<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>")

# The backends of this build, for the code that has to know.
add_library(opsrunner_backends INTERFACE)
target_compile_definitions(opsrunner_backends INTERFACE RUNNER_WITH_CUDA=${with_cuda}
                           RUNNER_WITH_CUDNN=${with_cudnn})
target_link_libraries(opsrunner_backends INTERFACE opsrunner_cuda)

runner_sources(sources src)
list(FILTER sources EXCLUDE REGEX "^src/(base|mpi|kernels/hopper)/")
if(with_cuda)
  list(FILTER sources EXCLUDE REGEX "^src/device/no_cuda/")
else()
  list(FILTER sources EXCLUDE REGEX "^src/(kernels/(cuda|cublas|jit)|device/cuda)/")
endif()
if(with_nccl)
  list(FILTER sources EXCLUDE REGEX "^src/device/no_nccl/")
else()
  list(FILTER sources EXCLUDE REGEX "^src/(kernels|device)/nccl/")
endif()
if(NOT with_cudnn)
  list(FILTER sources EXCLUDE REGEX "^src/kernels/cudnn/")
endif()

# Objects, so that tests of the internals can link them without compiling them again.
add_library(opsrunner_objects OBJECT ${sources})
target_link_libraries(opsrunner_objects PUBLIC opsrunner_base opsrunner_backends opsrunner_cudnn
                      Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(opsrunner_objects SYSTEM PUBLIC "${OPSRUNNER_SPDLOG_INCLUDE_DIR}")
runner_precompile(opsrunner_objects)

# These use instructions that only sm_90 has, so they are built for it alone.
if(with_cuda)
  runner_sources(hopper_sources src/kernels/hopper)
  add_library(opsrunner_hopper STATIC ${hopper_sources})
  set_target_properties(opsrunner_hopper PROPERTIES CUDA_ARCHITECTURES OFF LINKER_LANGUAGE CXX)
  target_compile_options(opsrunner_hopper PRIVATE
                         "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")
  target_link_libraries(opsrunner_hopper PRIVATE opsrunner_base opsrunner_backends)
  target_link_libraries(opsrunner_objects PUBLIC opsrunner_hopper)
endif()

list(FILTER sources INCLUDE REGEX "^src/kernels/cpu/")
if(NOT OPSRUNNER_SANITIZE)
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>")
endif()
# Warpgroup products exist in sm_90a alone. The driver prefers that code to sm_90's.
if(cuda_architectures MATCHES "(^|,)90(-real)?(,|$)")
  set_property(SOURCE src/kernels/cuda/attention_wide.cu APPEND PROPERTY COMPILE_OPTIONS
               "-gencode=arch=compute_90a,code=sm_90a")
endif()
# cudnn-frontend takes minutes to optimise, and its time at run time is all inside cuDNN.
set_property(SOURCE src/kernels/cudnn/sdpa.cpp PROPERTY COMPILE_OPTIONS
             "$<$<NOT:$<CONFIG:Debug>>:-Og>")
runner_embed(generated/jit_headers.inc src/kernels/jit/prelude.cuh include/runner/dtype.h
             src/kernels/power_of_two.h src/kernels/math_functions.h
             src/kernels/standalone_functions.h src/kernels/jit/params.h
             src/kernels/jit/elements.cuh src/kernels/jit/packs.cuh)
set_property(SOURCE src/kernels/jit/source.cpp PROPERTY INCLUDE_DIRECTORIES
             "${CMAKE_CURRENT_BINARY_DIR}/generated")
# Its instructions exist in sm_90a alone, whose code the driver prefers to any other.
set_property(SOURCE src/kernels/cuda/conv_warpgroups.cu PROPERTY COMPILE_OPTIONS
             -gencode=arch=compute_90a,code=sm_90a)
set_property(SOURCE src/runner/build_info.cpp src/kernels/builtin.cpp PROPERTY COMPILE_DEFINITIONS
             RUNNER_WITH_NCCL=${with_nccl} RUNNER_WITH_MPI=${with_mpi}
             RUNNER_VERSION="${PROJECT_VERSION}" RUNNER_CUDA_VERSION="${cuda_version}"
             RUNNER_CUDA_ARCHITECTURES="${cuda_architectures}")

runner_shared_library(runner opsrunner)
target_link_libraries(opsrunner_runner PRIVATE opsrunner_objects)
if(with_mpi)
  add_dependencies(opsrunner_runner opsrunner_mpi)
endif()

runner_sources(sources models)
runner_shared_library(models opsrunner_models ${sources})
target_include_directories(opsrunner_models PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(opsrunner_models PUBLIC opsrunner_runner
                      PRIVATE opsrunner_base)
runner_precompile(opsrunner_models)
