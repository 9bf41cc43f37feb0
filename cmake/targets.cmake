# What the targets have in common.

# Sets `out` to the C++ sources, and the CUDA ones if those are built, in and below a folder.
function(runner_sources out folder)
  set(patterns "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
  if(with_cuda)
    list(APPEND patterns "${PROJECT_SOURCE_DIR}/${folder}/*.cu")
  endif()
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${patterns})
  set(${out} ${found} PARENT_SCOPE)
endfunction()

# Links whichever of the libraries are part of this build.
function(runner_link target)
  foreach(library IN LISTS ARGN)
    if(TARGET ${library})
      target_link_libraries(${target} PRIVATE ${library})
    endif()
  endforeach()
endfunction()

# The target opsrunner_NAME, known to users as opsrunner::NAME: a versioned shared library that
# exports RUNNER_API symbols and nothing else.
function(runner_shared_library name file_name)
  set(target opsrunner_${name})
  set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  add_library(${target} SHARED ${ARGN})
  add_library(opsrunner::${name} ALIAS ${target})
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}"
                      LINKER:--exclude-libs,ALL)
  if(NOT OPSRUNNER_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${file_name}
    EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    LINKER_LANGUAGE CXX
    LINK_DEPENDS "${exports}")
endfunction()

# An executable on the shared libraries.
function(runner_program target)
  add_executable(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
  runner_link(${target} opsrunner_models opsrunner_base Threads::Threads)
endfunction()

# Precompiles the standard headers that nearly every file includes, and any others given. That saves
# about a second a file, but a compiler cache saves more, and would skip the files that use them.
function(runner_precompile target)
  if(CMAKE_CXX_COMPILER_LAUNCHER)
    return()
  endif()
  foreach(header algorithm array chrono cmath filesystem functional map memory mutex optional span
          string unordered_map variant vector ${ARGN})
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()
