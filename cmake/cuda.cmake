# Sets with_cuda, with_cudnn and with_nccl to 0 or 1, and defines two interface targets:
#   opsrunner_cuda   the static runtime and the toolkit's headers
#   opsrunner_cudnn  the headers of cuDNN and cudnn-frontend
# Both are empty where what they stand for is missing.
add_library(opsrunner_cuda INTERFACE)
add_library(opsrunner_cudnn INTERFACE)
set(with_cuda 0)
set(with_cudnn 0)
set(with_nccl 0)
set(cuda_architectures "")
set(cuda_version "")

if(OPSRUNNER_CUDA STREQUAL "AUTO")
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(OPSRUNNER_NVCC nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
                 PATH_SUFFIXES bin)
    if(NOT OPSRUNNER_NVCC)
      message(STATUS "opsrunner: no CUDA toolkit found, so only the CPU backend is built")
      return()
    endif()
    set(CMAKE_CUDA_COMPILER "${OPSRUNNER_NVCC}" CACHE FILEPATH "The CUDA compiler" FORCE)
  endif()
elseif(NOT OPSRUNNER_CUDA)
  message(STATUS "opsrunner: OPSRUNNER_CUDA is off, so only the CPU backend is built")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "The GPU architectures to compile for")
  set(prefers_native TRUE)
endif()
# Only targets that link opsrunner_cuda get the runtime.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.9)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is of CUDA ${CMAKE_CUDA_COMPILER_VERSION}, but "
                      "opsrunner needs 12.9 or later. Name a newer nvcc in CMAKE_CUDA_COMPILER, or "
                      "set OPSRUNNER_CUDA=OFF to build for the CPU alone.")
endif()
# Enabling the language has listed this machine's GPUs.
set(native ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
list(FILTER native INCLUDE REGEX "^([89]|1[0-9])[0-9]-real$")
if(prefers_native AND native)
  set_property(CACHE CMAKE_CUDA_ARCHITECTURES PROPERTY VALUE "${native}")
endif()
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  # CMake learnt nvcc's flag in 3.25.2, and Debian 12 has 3.25.1.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  list(APPEND CMAKE_CUDA_COMPILE_FEATURES cuda_std_20)
endif()
find_package(Threads REQUIRED)

# Not FindCUDAToolkit: it insists on libraries that are only ever loaded at run time here.
find_library(OPSRUNNER_CUDART cudart_static REQUIRED
             HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} "${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}"
             PATH_SUFFIXES lib64 lib)
cmake_path(GET OPSRUNNER_CUDART PARENT_PATH cuda_library_dir)
target_include_directories(opsrunner_cuda SYSTEM INTERFACE
                           ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_link_libraries(opsrunner_cuda INTERFACE "${OPSRUNNER_CUDART}" Threads::Threads
                      ${CMAKE_DL_LIBS} rt)

# A newer GPU would run PTX from before sm_90, in which kernels that start early do not wait.
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES APPEND "-real" REGEX "^[1-8][0-9]$")
if(CMAKE_CUDA_ARCHITECTURES MATCHES "(^|;)([1-8][0-9]-virtual|OFF)")
  message(FATAL_ERROR "CMAKE_CUDA_ARCHITECTURES is ${CMAKE_CUDA_ARCHITECTURES}, but opsrunner "
                      "cannot use PTX from before sm_90. Name a real architecture, such as 80.")
endif()

set(with_cuda 1)
set(cuda_version "${CMAKE_CUDA_COMPILER_VERSION}")
list(JOIN CMAKE_CUDA_ARCHITECTURES "," cuda_architectures)
if(OPSRUNNER_SM80_ON_HOPPER)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  set(cuda_architectures "80 on 90")
  set(is_portable "$<NOT:$<STREQUAL:$<TARGET_PROPERTY:NAME>,opsrunner_sm90>>")
  add_compile_options(
    "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,${is_portable}>:-gencode=arch=compute_80,code=sm_90>")
endif()
message(STATUS "opsrunner: CUDA ${cuda_version}, for ${cuda_architectures}")

find_path(OPSRUNNER_NCCL_INCLUDE_DIR nccl.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
          DOC "The folder of nccl.h")
if(OPSRUNNER_NCCL_INCLUDE_DIR)
  set(with_nccl 1)
  target_include_directories(opsrunner_cuda SYSTEM INTERFACE "${OPSRUNNER_NCCL_INCLUDE_DIR}")
else()
  message(STATUS "opsrunner: no nccl.h, so the collectives on GPUs are left out. "
                 "Install NCCL, or set OPSRUNNER_NCCL_INCLUDE_DIR.")
endif()

find_path(OPSRUNNER_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES}
          DOC "The folder of cudnn.h")
find_path(OPSRUNNER_CUDNN_FRONTEND_DIR cudnn_frontend.h
          HINTS "${PROJECT_SOURCE_DIR}/.deps/cudnn-frontend/include"
          DOC "The folder of cudnn_frontend.h")
if(NOT OPSRUNNER_CUDNN_INCLUDE_DIR)
  message(STATUS "opsrunner: no cudnn.h, so the cuDNN kernels are left out. "
                 "Install cuDNN 9, or set OPSRUNNER_CUDNN_INCLUDE_DIR.")
elseif(NOT OPSRUNNER_CUDNN_FRONTEND_DIR)
  message(STATUS "opsrunner: no cudnn_frontend.h, so the cuDNN kernels are left out. "
                 "Run `make deps`, or set OPSRUNNER_CUDNN_FRONTEND_DIR.")
else()
  set(with_cudnn 1)
  # Not for nvcc, whose way of naming the folder hides it from ccache's rewriting of paths.
  target_include_directories(opsrunner_cudnn SYSTEM INTERFACE "${OPSRUNNER_CUDNN_INCLUDE_DIR}"
                             "$<$<COMPILE_LANGUAGE:CXX>:${OPSRUNNER_CUDNN_FRONTEND_DIR}>")
  message(STATUS "opsrunner: cudnn-frontend from ${OPSRUNNER_CUDNN_FRONTEND_DIR}")
endif()
