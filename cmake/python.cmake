# The Python package. The target `python_package` assembles it in the build folder, for
# PYTHONPATH=build/python, and the install component `python` is the compiled part of a wheel.
if(NOT TARGET opsrunner)
  message(FATAL_ERROR "The Python package holds the command, so it needs OPSRUNNER_PROGRAMS.")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_folder)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no nanobind. Install it there, or set "
                      "Python_EXECUTABLE.")
endif()
set(nanobind_DIR "${nanobind_folder}")
find_package(nanobind CONFIG REQUIRED)

set(package "${PROJECT_BINARY_DIR}/python/opsrunner")
runner_sources(sources python/binding)
# A wheel for Python 3.12 or later gets the stable ABI.
nanobind_add_module(python_core STABLE_ABI NB_DOMAIN opsrunner NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(python_core PRIVATE opsrunner::models)
set_target_properties(python_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}"
                      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/lib")
# nanobind's own sources are not held to our warnings.
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()
add_custom_target(python_package ALL)
add_dependencies(python_package python_core opsrunner)

# Links, so that an edit to a Python file needs no build.
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/python/opsrunner/[!.]*")
list(FILTER entries EXCLUDE REGEX "/__pycache__$")
foreach(entry IN LISTS entries ITEMS "${PROJECT_BINARY_DIR}/bin" "${PROJECT_BINARY_DIR}/lib")
  cmake_path(GET entry FILENAME name)
  file(RELATIVE_PATH relative "${package}" "${entry}")
  file(CREATE_LINK "${relative}" "${package}/${name}" SYMBOLIC)
endforeach()

set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS python_core LIBRARY DESTINATION opsrunner ${in_wheel})
install(TARGETS opsrunner RUNTIME DESTINATION opsrunner/bin ${in_wheel})
foreach(library opsrunner_runner opsrunner_models)
  # A wheel cannot hold links, so each library goes in once, under its soname.
  install(PROGRAMS "$<TARGET_FILE:${library}>" DESTINATION opsrunner/lib
          RENAME "$<TARGET_SONAME_FILE_NAME:${library}>" ${in_wheel})
endforeach()

# CMake's own export would name the libraries by their full versions.
file(GENERATE OUTPUT wheel/opsrunnerConfig.cmake INPUT "${PROJECT_SOURCE_DIR}/cmake/wheel_config.cmake.in")
install(DIRECTORY include/runner DESTINATION opsrunner/include ${in_wheel})
install(FILES "${PROJECT_BINARY_DIR}/wheel/opsrunnerConfig.cmake"
        "${PROJECT_BINARY_DIR}/opsrunnerConfigVersion.cmake"
        DESTINATION opsrunner/lib/cmake/opsrunner ${in_wheel})
