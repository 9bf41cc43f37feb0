# The libraries of which only the headers are used, so that no copy in a host process can clash
# with ours. Sets OPSRUNNER_<NAME>_INCLUDE_DIR for each.
set(header_libraries FMT SPDLOG JSON UTFCPP CSV PROTOZERO)
if(OPSRUNNER_PROGRAMS)
  list(APPEND header_libraries CLI11)
endif()

# For each: a header, and the package of Debian 12 that holds the tested version, with its SHA-256.
set(FMT_source fmt/format.h f/fmtlib/libfmt-dev_9.1.0+ds1-2_amd64.deb
    c8fa00dd0269e6eda9fd06668df3d720de4b5a1f647dcd3c6e0ba63f0cbf2150)
set(SPDLOG_source spdlog/spdlog.h s/spdlog/libspdlog-dev_1.10.0+ds-0.4_amd64.deb
    4e19d647fe9bc9ec6a1fae81be00a69b1796b41660e8a7a4cf567264b463dcfb)
set(JSON_source nlohmann/json.hpp n/nlohmann-json3/nlohmann-json3-dev_3.11.2-2_all.deb
    ec57940def6b6186c30be0e0ee81d1e58f86d11a54a145b28686a1e3e4aae801)
set(UTFCPP_source utf8.h u/utfcpp/libutfcpp-dev_3.2.3-1_amd64.deb
    4efe072571dfce7855f9aacce168ce4886f5af192a7294ca258b1ebf7ac4e71f)
set(CSV_source libfccp/csv.h f/fast-cpp-csv-parser/libfccp-dev_0.0+git20160525~9bf299c-2_all.deb
    086be30be4f336103f4f60fe8665e814e0e64b4875cb736b7ad2af5b3fb22d6c)
set(PROTOZERO_source protozero/pbf_reader.hpp p/protozero/libprotozero-dev_1.7.1-1_amd64.deb
    a7091f91d6c35608ee3ce6b36f4656cd7d1266539cf02c253927bd1a978647ac)
set(CLI11_source CLI/CLI.hpp c/cli11/libcli11-dev_2.1.2+ds-1_all.deb
    f1f6ee9ec053e0e0bcec47345e241b6a8ee006321248b4329e9ce88d2b4b64a8)

set(OPSRUNNER_DEBIAN_MIRRORS "https://deb.debian.org/debian;https://archive.debian.org/debian"
    CACHE STRING "Where OPSRUNNER_FETCH_HEADERS downloads from")

# Sets `missing` to the packages whose header is not found. Other arguments go to find_path.
function(runner_find_headers missing)
  set(packages "")
  foreach(library IN LISTS header_libraries)
    list(GET ${library}_source 0 header)
    list(GET ${library}_source 1 package)
    find_path(OPSRUNNER_${library}_INCLUDE_DIR ${header} PATH_SUFFIXES utf8cpp ${ARGN})
    if(NOT OPSRUNNER_${library}_INCLUDE_DIR)
      string(REGEX REPLACE "^.*/([^_]+)_.*$" "\\1" name "${package}")
      list(APPEND packages ${name})
    endif()
  endforeach()
  list(JOIN packages " " packages)
  set(${missing} "${packages}" PARENT_SCOPE)
endfunction()

# Unpacks a library's headers into `folder`. Nothing is installed, so this works on any system.
function(runner_fetch_headers library folder)
  list(GET ${library}_source 1 package)
  list(GET ${library}_source 2 wanted)
  set(archive "${folder}/${library}/package.deb")
  set(problems "")
  foreach(mirror IN LISTS OPSRUNNER_DEBIAN_MIRRORS)
    set(url "${mirror}/pool/main/${package}")
    message(STATUS "opsrunner: downloading ${url}")
    file(DOWNLOAD "${url}" "${archive}" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
    file(SHA256 "${archive}" found)
    if(found STREQUAL wanted)
      file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${folder}/${library}")
      file(ARCHIVE_EXTRACT INPUT "${folder}/${library}/data.tar.xz" DESTINATION "${folder}"
           PATTERNS ./usr/include)
      return()
    endif()
    list(POP_FRONT status code reason)
    if(code EQUAL 0)
      set(reason "its checksum is wrong")
    endif()
    string(APPEND problems "\n  ${url}: ${reason}")
  endforeach()
  message(FATAL_ERROR "opsrunner cannot download the headers that it needs:${problems}")
endfunction()

runner_find_headers(missing)
if(missing AND OPSRUNNER_FETCH_HEADERS)
  # All are fetched, since spdlog must be of the same age as fmt.
  foreach(library IN LISTS header_libraries)
    runner_fetch_headers(${library} "${PROJECT_BINARY_DIR}/headers")
    unset(OPSRUNNER_${library}_INCLUDE_DIR CACHE)
  endforeach()
  runner_find_headers(missing PATHS "${PROJECT_BINARY_DIR}/headers/usr/include" NO_DEFAULT_PATH)
endif()
if(missing)
  message(FATAL_ERROR "opsrunner needs the headers of these packages, by Debian's names: "
                      "${missing}. Install them, or set OPSRUNNER_FETCH_HEADERS=ON.")
endif()

# Distributions carry DLPack 0.6, which has no versioned tensors. 1.1 added the 8-bit floats.
function(runner_check_dlpack result folder)
  file(STRINGS "${folder}/dlpack/dlpack.h" lines REGEX kDLFloat8_e4m3fn)
  if(lines STREQUAL "")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(OPSRUNNER_DLPACK_INCLUDE_DIR dlpack/dlpack.h VALIDATOR runner_check_dlpack
          HINTS "${PROJECT_SOURCE_DIR}/.deps/dlpack/include" PATH_SUFFIXES tvm_ffi/include
          DOC "The folder that holds dlpack/dlpack.h")
if(NOT OPSRUNNER_DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "opsrunner needs dlpack/dlpack.h of DLPack 1.1 or later. Run "
                      "`make -C ${PROJECT_SOURCE_DIR} deps`, or set OPSRUNNER_DLPACK_INCLUDE_DIR.")
endif()
