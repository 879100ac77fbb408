# Sets TENSORBUS_HIP_INCLUDE_DIR to the folder of hip/hip_runtime_api.h, which is all that the
# plugin needs of ROCm to build. Set it to OFF to leave the plugin out.

function(accept_hip_header accepted folder)
  set(version "")
  if(EXISTS ${folder}/hip/hip_version.h)
    file(STRINGS ${folder}/hip/hip_version.h lines REGEX "^#define HIP_VERSION_M(AJ|IN)OR ")
    string(REGEX MATCHALL "[0-9]+" version "${lines}")
    list(JOIN version . version)
  endif()
  if(NOT version VERSION_GREATER_EQUAL 5.2)
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

# AMD's own installation comes before the distribution's, which is usually older.
find_path(TENSORBUS_HIP_INCLUDE_DIR hip/hip_runtime_api.h VALIDATOR accept_hip_header
  HINTS ENV ROCM_PATH ENV HIP_PATH /opt/rocm
  PATH_SUFFIXES include)
