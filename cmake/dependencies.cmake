# All three are header-only here and private: the installed library depends on none of them.
include(FetchContent)

FetchContent_Declare(fmt SYSTEM
  GIT_REPOSITORY https://github.com/fmtlib/fmt.git GIT_TAG 11.2.0 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 9)
FetchContent_Declare(nlohmann_json SYSTEM
  GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.12.0 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 3.11)
FetchContent_Declare(CLI11 SYSTEM
  GIT_REPOSITORY https://github.com/CLIUtils/CLI11.git GIT_TAG v2.5.0 GIT_SHALLOW ON
  FIND_PACKAGE_ARGS 2.1)
set(FMT_INSTALL OFF)
FetchContent_MakeAvailable(fmt nlohmann_json CLI11)

find_package(Threads REQUIRED)
