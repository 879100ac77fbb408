# shellcheck shell=bash disable=SC2154
# Part of ./dev: configures and builds.

export PYTHONPATH=$root/build/python${PYTHONPATH:+:$PYTHONPATH}

# Lets ccache serve another clone too.
export CCACHE_BASEDIR=${CCACHE_BASEDIR-$root}
# Lets it serve sources that use a precompiled header.
export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS-pch_defines,time_macros}

# configure FOLDER [CMAKE OPTIONS]
configure() {
  local folder=$root/$1 choices=()
  shift
  # Only a new folder gets these: a change of any would rebuild everything.
  if [[ ! -e $folder/CMakeCache.txt ]]; then
    choices+=(-DTENSORBUS_PRECOMPILE=ON)
    if have ninja; then choices+=(-G Ninja); fi
    if have ccache; then choices+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  cmake -S "$root" -B "$folder" "${choices[@]}" --log-level=NOTICE "$@"
}

compile() {
  say "Building in $1"
  cmake --build "$root/$1" --parallel "$jobs"
}

configure_release() {
  need_python build
  configure build -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$python" -DTENSORBUS_PYTHON=ON "$@"
}

configure_everything() {
  need_toolchain libgtest-dev opencl-c-headers pocl-opencl-icd openmpi-bin libopenmpi-dev \
    libucx-dev libssl-dev libxxhash-dev iproute2
  need_hip
  need_nvcc
  configure_release -DTENSORBUS_TESTS=ON -DTENSORBUS_BENCHMARKS=ON -DTENSORBUS_WERROR=ON
}

build_everything() {
  configure_everything
  compile build
}

# The library, the command, the plugins and the Python package. A new compiler's warnings must not
# stop someone who only wants to try them.
build_product() {
  need_toolchain
  need_python demo
  configure_release
  compile build
}
