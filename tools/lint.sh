# shellcheck shell=bash disable=SC2154
# Part of ./dev: each lint_PART function is one part of ./dev lint.

run_clang_format() {
  find include src kernels plugins cli python tests benchmarks examples -type f \
    -regex '.*\.\(c\|h\|cpp\|hpp\|cu\|cuh\)' -print0 | xargs -0 clang-format "$@"
}

lint_layers() { "$python" tools/check_layers.py; }

lint_format() {
  run_clang_format --dry-run --Werror
  ruff format --check
}

lint_ruff() { ruff check; }

# The build writes the extension module's stub.
lint_mypy() {
  build_everything
  "$python" -m mypy "$@"
}

# Some sources include generated headers, so this needs a build and not just its commands.
lint_tidy() {
  build_everything
  "$python" tools/tidy.py --build build --jobs "$jobs" "$@"
}

run_lint() {
  need_python lint
  if [[ ${1:-} == --only ]]; then
    declare -F "lint_${2:-}" >/dev/null ||
      die "--only takes one of layers, format, ruff, mypy and tidy"
    "lint_$2" "${@:3}"
    return
  fi
  (($# == 0)) || die "lint does not take \"$1\"; see ./dev help"
  # Every part runs, so that one pass shows all there is to fix. Each has a process of its own,
  # because a function called as a condition would carry on past its failures.
  local part failed=()
  for part in layers format ruff mypy tidy; do
    say "Checking: $part"
    "$root/dev" lint --only "$part" || failed+=("$part")
  done
  ((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}"
}

run_format() {
  need_python format
  run_clang_format -i
  ruff check --quiet --select I --fix
  ruff format
}
