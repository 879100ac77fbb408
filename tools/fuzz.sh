# shellcheck shell=bash disable=SC2154
# Part of ./dev: runs the targets of tests/fuzz under libFuzzer, with ASan and UBSan.

# Clang before 16 cannot compile libstdc++'s ranges.
need_clang() {
  local version
  for version in 16 17 18 19 20 21; do
    if may_install && have apt-cache; then
      apt-cache show "libclang-rt-$version-dev" >/dev/null 2>&1 || continue
      need_packages "clang-$version" "libclang-rt-$version-dev" "llvm-$version"
    fi
    if have "clang++-$version"; then export CC=clang-$version CXX=clang++-$version && return; fi
  done
  if ! have clang++ || ! at_least "$(clang++ -dumpversion)" 16; then
    die "fuzz needs Clang 16 or later, with libFuzzer; apt.llvm.org has it for older distributions"
  fi
  export CC=clang CXX=clang++
}

build_fuzzers() {
  need_toolchain
  need_clang
  configure build-fuzz -DTENSORBUS_LIBFUZZER=ON -DTENSORBUS_SANITIZE=address,undefined \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1 -D_GLIBCXX_ASSERTIONS"
  say "Building in build-fuzz"
  cmake --build build-fuzz --parallel "$jobs" --target tensorbus_fuzz
}

# Leaks are looked for at the end only, because the library frees on other threads.
# fuzz_target TARGET SECONDS
fuzz_target() {
  local corpus=build-fuzz/corpus/$1 log=build-fuzz/corpus/$1.log
  mkdir -p "$corpus"
  if FUZZ_TARGET=$1 UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-} "${launcher[@]}" "$fuzzers" \
    -max_total_time="$2" -max_len=8192 -timeout=10 -malloc_limit_mb=16 -detect_leaks=0 \
    -artifact_prefix="$corpus-" "$corpus" 2>"$log"; then
    say "$1: $(tail -n 1 "$log")"
  else
    grep -vE '^#[0-9]+\s' "$log" >&2
    say "$1 has a finding; to see it again: FUZZ_TARGET=$1 $fuzzers FILE"
    return 1
  fi
}

run_fuzz() {
  local fuzzers=build-fuzz/bin/tensorbus_fuzz launcher=() targets target failed=()
  if [[ ${1:-} =~ ^[0-9]*$ ]]; then set -- all "$@"; fi
  [[ $# -le 2 && ${2:-10} =~ ^[1-9][0-9]*$ ]] || die "fuzz takes a target and seconds; see ./dev help"
  build_fuzzers
  if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  targets=$(env -u FUZZ_TARGET "${launcher[@]}" "$fuzzers")
  if [[ $1 != all ]]; then
    grep -qxF -- "$1" <<<"$targets" || die "the targets are: ${targets//$'\n'/ }"
    targets=$1
  fi
  for target in $targets; do fuzz_target "$target" "${2:-10}" || failed+=("$target"); done
  ((${#failed[@]} == 0)) || die "these targets have findings: ${failed[*]}"
}
