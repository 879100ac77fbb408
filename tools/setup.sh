# shellcheck shell=bash disable=SC2034,SC2119,SC2120,SC2154
# Part of ./dev: installs what is missing, and nothing else.

venv=$root/.venv
jobs=${DEV_JOBS:-$(nproc)}

say() { printf '== %s\n' "$*" >&2; }
die() { printf 'dev: %s\n' "$*" >&2 && exit 1; }
have() { command -v "$1" >/dev/null; }
may_install() { [[ ${DEV_SYSTEM:-0} == 0 ]]; }
at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]; }

if may_install; then
  python=$venv/bin/python
  export PATH=$venv/bin:$PATH
else
  python=$(command -v python3) || die "DEV_SYSTEM is set, and there is no python3 on PATH"
fi

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Installs those of the named Debian packages that are absent.
need_packages() {
  may_install || return 0
  (($# > 0)) || return 0
  if ! have apt-get; then
    say "This is not Debian or Ubuntu, so the equivalents of these must be there already: $*"
    return 0
  fi
  local package missing=() as_root=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    have sudo || die "there is no sudo; as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  # One unreachable source fails the update, though the rest may have all that is needed.
  "${as_root[@]}" apt-get update -qq || say "apt-get update failed; trying the lists that it has"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

python_has() { have python3 && python3 -c "$1" 2>/dev/null; }

# Tools are looked for on PATH, so that one from pyenv, conda or a vendor is not installed again.
need_toolchain() {
  may_install || return 0
  local packages=(libcli11-dev libfmt-dev nlohmann-json3-dev "$@")
  have "${CXX:-g++}" || packages+=(g++)
  have ninja || packages+=(ninja-build)
  have cmake || packages+=(cmake)
  # CMake fetches a library with git where the distribution's is too old.
  have git || packages+=(git ca-certificates)
  if [[ ! -x $python ]]; then
    python_has 'import ensurepip' || packages+=(python3-venv)
    python_has 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' ||
      packages+=(python3-dev)
  fi
  need_packages "${packages[@]}"

  # Ubuntu 22.04 has g++ 11 and CMake 3.22.
  if [[ -z ${CXX:-} ]] && ! at_least "$(g++ -dumpversion)" 12; then
    have g++-12 || need_packages g++-12
    export CC=gcc-12 CXX=g++-12
  fi
  if ! at_least "$(cmake --version | awk 'NR == 1 { print $3 }')" 3.25; then
    need_venv
    say "Installing into .venv: cmake, because this machine's is older than 3.25"
    "$python" -m pip install --quiet 'cmake>=3.25'
    hash -r
  fi
}

# HIP's headers and its compiler, which the tests drive with no GPU. Not every release has them.
need_hip() {
  may_install && have apt-cache && [[ ! -d /opt/rocm ]] || return 0
  is_installed libamdhip64-dev || ! apt-cache show libamdhip64-dev >/dev/null 2>&1 ||
    need_packages libamdhip64-dev
}

# For the example in CUDA C++. The wheels match the runtime's, which is pinned from Python 3.11 on.
need_nvcc() {
  ! have nvcc && [[ ! -x /usr/local/cuda/bin/nvcc && $(uname -m) =~ x86_64|aarch64 ]] || return 0
  python_has 'import sys; sys.exit(sys.version_info < (3, 11))' || return 0
  need_python nvcc
}

# What only the benchmarks use. They report a peer that is absent.
need_peers() {
  need_packages ucx-utils || say "Going on without ucx_perftest"
  need_packages libzmq3-dev || say "Going on without ZeroMQ"
  need_packages iceoryx libiceoryx-posh-dev || say "Going on without iceoryx"
}

need_venv() {
  [[ ! -e $venv/.ready ]] || [[ ! -x $python ]] || return 0
  python_has 'import ensurepip' || need_packages python3-venv
  python_has 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    die "tensorbus needs Python 3.10 or later as python3, and this is $(python3 --version)"
  if [[ ! -x $python ]]; then
    say "Creating .venv"
    python3 -m venv --clear "$venv"
  fi
  # Dependency groups came with pip 25.1.
  "$python" -m ensurepip >/dev/null
  "$python" -m pip install --quiet 'pip>=25.1'
  touch "$venv/.ready"
}

# Installs a dependency group of pyproject.toml, unless the groups are as they were last time.
need_python() {
  may_install || return 0
  local stamp=$venv/.group-$1 groups
  groups=$(sed -n '/^\[dependency-groups\]/,/^\[\[*tool/p' "$root/pyproject.toml")
  [[ ! -x $python || ! -e $stamp || $(<"$stamp") != "$groups" ]] || return 0
  [[ -x $python ]] || need_toolchain
  need_venv
  say "Installing into .venv: the \"$1\" group of pyproject.toml"
  "$python" -m pip install --progress-bar off --group "$root/pyproject.toml:$1" |
    { grep -E '^(Collecting|Successfully)' || true; }
  printf '%s\n' "$groups" >"$stamp"
}
