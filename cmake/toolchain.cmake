# Language standards, flags, the compiler cache, the linker and where outputs go.
include(CheckLinkerFlag)
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

foreach(language CXX CUDA)
  # -O3 gains the host code nothing but for the CPU kernels, and takes much longer to compile.
  string(REPLACE -O3 -O2 CMAKE_${language}_FLAGS_RELEASE "${CMAKE_${language}_FLAGS_RELEASE}")
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_EXTENSIONS OFF)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# Relative entries let bin/ and lib/ move together. The toolkit's folder is where the libraries
# that are opened by soname are found.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/../lib" "$ORIGIN/${bin_to_lib}" ${cuda_library_dir})
list(REMOVE_DUPLICATES CMAKE_INSTALL_RPATH)
add_link_options(LINKER:--enable-new-dtags LINKER:--gc-sections LINKER:--as-needed)

set(cxx_flags -Wall -Wextra -Wshadow -ffunction-sections -fdata-sections
    -fno-semantic-interposition)
set(cuda_flags --expt-relaxed-constexpr -Xfatbin=-compress-all -Xcompiler=-Wall,-Wextra,-Wshadow)
if(OPSRUNNER_WERROR)
  list(APPEND cxx_flags -Werror)
  list(APPEND cuda_flags -Werror=all-warnings)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlapping copies in plain std::string concatenation.
  list(APPEND cxx_flags -Wno-restrict)
endif()
if(OPSRUNNER_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  if(OPSRUNNER_SANITIZE STREQUAL "thread")
    set(sanitizers -fsanitize=thread)
  elseif(OPSRUNNER_SANITIZE STREQUAL "fuzzer")
    list(APPEND sanitizers -fsanitize=fuzzer-no-link)
  endif()
  list(APPEND cxx_flags ${sanitizers} -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(${sanitizers})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_flags}>"
                    "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")

foreach(linker lld gold)
  check_linker_flag(CXX -fuse-ld=${linker} OPSRUNNER_HAS_${linker})
  if(OPSRUNNER_HAS_${linker})
    add_link_options(-fuse-ld=${linker})
    break()
  endif()
endforeach()

find_program(OPSRUNNER_CCACHE ccache)
if(OPSRUNNER_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Paths are hashed relative to the checkout, so that several checkouts share their hits.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1
      "${OPSRUNNER_CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
