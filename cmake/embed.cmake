# Writes the headers that follow `output`, in order, as one C++ string literal for NVRTC. Their
# includes and guards are dropped, so each may rely only on those before it.
function(runner_embed output)
  set(whole "")
  foreach(header IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
    file(READ "${PROJECT_SOURCE_DIR}/${header}" contents)
    string(REGEX REPLACE "#(include|pragma once)[^\n]*\n" "" contents "${contents}")
    string(APPEND whole "${contents}")
  endforeach()
  file(CONFIGURE OUTPUT "${output}" CONTENT "R\"embedded(@whole@)embedded\"\n" @ONLY)
endfunction()
