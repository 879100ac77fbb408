# shellcheck shell=bash disable=SC2154
# Part of ./dev: each test_PART function is one part of ./dev test.

# run_ctest FOLDER [CTEST OPTIONS]
run_ctest() {
  local folder=$root/$1
  shift
  "${launcher[@]}" ctest --test-dir "$folder" --parallel "$jobs" --timeout 300 \
    --output-on-failure --no-tests=error "$@"
}
launcher=()

test_cpp() {
  build_everything
  run_ctest build "$@"
}

test_python() {
  need_python test
  need_packages strace
  build_everything
  "$python" -m pytest -n "$jobs" "$@"
}

test_full() {
  need_python frameworks
  build_everything
  (($# > 0)) || ctest --test-dir build -C full -R two_hosts_collectives --output-on-failure
  "$python" -m pytest -n "$jobs" -m full "$@"
}

# It builds the package from its sdist and from git, so it is apart from the other slow tests.
test_install() {
  need_python install
  need_packages pkgconf ccache
  build_everything
  "$python" -m pytest tests/install "$@"
}

test_api() {
  build_everything
  "$python" "$root/tools/api.py" "$@"
}

test_models() {
  need_python test
  need_packages spin
  "$python" -m pytest -n "$jobs" "$root/tests/models" "$@"
}

# Builds the C++ tests unoptimised, which takes a fraction of the time and hides nothing from a
# sanitizer.
# build_variant FOLDER [CMAKE OPTIONS]
build_variant() {
  need_toolchain libgtest-dev
  configure "$@" -DTENSORBUS_TESTS=ON -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_CXX_FLAGS_DEBUG="-O0 -g1 -D_GLIBCXX_ASSERTIONS"
  compile "$1"
}

# GCC 12's sanitizers cannot start under the wider address randomisation of recent kernels.
run_sanitized() {
  local launcher=()
  if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  run_ctest "$@"
}

test_asan() {
  build_variant build-asan -DTENSORBUS_SANITIZE=address,undefined
  # CUDA maps memory in the range that AddressSanitizer otherwise protects.
  ASAN_OPTIONS=protect_shadow_gap=0:${ASAN_OPTIONS:-} \
    LSAN_OPTIONS=suppressions=$root/tools/foreign_leaks.txt:${LSAN_OPTIONS:-} \
    UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-} run_sanitized build-asan "$@"
}

test_tsan() {
  build_variant build-tsan -DTENSORBUS_SANITIZE=thread
  # A forked child starts threads when its Bus reconnects. UCX would patch the very mmap that
  # ThreadSanitizer intercepts.
  TSAN_OPTIONS=die_after_fork=0:halt_on_error=1:${TSAN_OPTIONS:-} UCX_MEM_EVENTS=n \
    run_sanitized build-tsan "$@"
}

# The kernel runs a foreign program only where binfmt_misc is set up, which in a container it seldom
# is. So each program is replaced by a script that calls the emulator, and that stays its argv[0].
wrap_in_emulator() {
  [[ $(head -c 2 "$1" | tr -d '\0') != '#!' ]] || return 0
  mv "$1" "$1.arm64"
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 "$0" "$0.arm64" "$@"\n' >"$1"
  chmod +x "$1"
}

test_arm64() {
  need_toolchain g++-aarch64-linux-gnu qemu-user googletest
  local toolchain=(--toolchain "$root/tools/arm64.cmake") gtest=$root/build-arm64/googletest
  if [[ ! -d $gtest/installed ]]; then
    say "Building GoogleTest for arm64"
    cmake -S /usr/src/googletest -B "$gtest" -G Ninja "${toolchain[@]}" --log-level=NOTICE \
      -DCMAKE_INSTALL_PREFIX="$gtest/installed" -DCMAKE_INSTALL_LIBDIR=lib
    cmake --build "$gtest" --parallel "$jobs" --target install >/dev/null
  fi
  # Only fmt's headers are used, so this machine's copy serves.
  build_variant build-arm64 "${toolchain[@]}" \
    -Dgoogletest_DIR="$gtest/installed/lib/cmake/GTest" \
    -Dfmt_DIR="/usr/lib/$(uname -m)-linux-gnu/cmake/fmt"
  local program
  for program in "$root"/build-arm64/{lib/tensorbus/keeper,bin/*}; do
    [[ $program == *.arm64 ]] || wrap_in_emulator "$program"
  done
  # sim compiles its kernels for the processor that runs them. The vendors' compilers here are not
  # arm64 libraries.
  CXX=aarch64-linux-gnu-g++ run_ctest build-arm64 --exclude-regex gpu_compiler "$@"
}

run_tests() {
  local part parts=(cpp python api)
  case ${1:-} in
    '') ;;
    --full) parts+=(full models install asan tsan arm64) && shift ;;
    --only)
      declare -F "test_${2:-}" >/dev/null ||
        die "--only takes one of cpp, python, api, full, models, install, asan, tsan and arm64"
      "test_$2" "${@:3}"
      return
      ;;
  esac
  (($# == 0)) || die "test does not take \"$1\"; see ./dev help"
  for part in "${parts[@]}"; do
    say "Testing: $part"
    "test_$part"
  done
}
