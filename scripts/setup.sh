# shellcheck shell=bash
# Sourced by the other scripts: what each job needs, and how to get it on Debian.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
export PATH=$tools/bin:$tools/usr/bin:$tools/usr/sbin:$tools/conda/bin:$PATH

build_packages=(
  g++ cmake ninja-build pkg-config curl
  libcli11-dev libcpp-httplib-dev libfmt-dev libhiredis-dev libsimdjson-dev libssl-dev
  libxxhash-dev nlohmann-json3-dev prometheus-cpp-dev zlib1g-dev
)
deb_packages=(dpkg-dev file) # CPack finds the package's dependencies with these.
bench_packages=(
  libgtest-dev libbenchmark-dev mawk python3 openssl redis-tools time wamerican-insane
  libb64-0d libevent-dev libjansson4 # For Webdis, by names that every release has.
)
test_packages=(
  "${bench_packages[@]}"
  python3-pytest python3-pytest-xdist python3-requests python3-scrapy python3-yaml
  default-jdk-headless libguava-java python3-flor
  jq libfaketime nodejs rsync systemd
  chromium chromium-driver python3-selenium python3-jsonschema openapi-specification
)

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

refresh_package_lists() {
  [ -n "${lists_are_fresh:-}" ] || as_root apt-get update -qq
  lists_are_fresh=yes
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so install the equivalents of these yourself: $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do
    if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
      missing+=("$package")
    fi
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing Debian packages: ${missing[*]}" >&2
  refresh_package_lists
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Installing a server's package would start it as a system service, so these are only unpacked.
# Each package must hold a program of its own name.
unpack_servers() {
  command -v apt-get >/dev/null || return 0
  local package download
  for package in "$@"; do
    ! compgen -G "$tools/usr/*bin/$package" >/dev/null || continue
    echo "Unpacking Debian's $package into .tools" >&2
    refresh_package_lists
    download=$(mktemp -d)
    chmod 777 "$download" # apt downloads as a user of its own.
    (cd "$download" && apt-get download -qq "$package")
    dpkg-deb --extract "$download"/*.deb "$tools"
    rm -r "$download"
  done
}

# For test-only programs that Debian lacks.
install_from_conda_forge() {
  local package missing=() action=create
  for package in "$@"; do
    compgen -G "$tools/conda/conda-meta/$package-[0-9]*.json" >/dev/null || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "No micromamba, so tests that need these are skipped unless on PATH: ${missing[*]}" >&2
    return
  fi
  echo "Installing from conda-forge into .tools: ${missing[*]}" >&2
  [ ! -d "$tools/conda/conda-meta" ] || action=install
  micromamba "$action" --yes --quiet --prefix "$tools/conda" \
    --override-channels --channel conda-forge "${missing[@]}" >&2
}

# install_from_npm PACKAGE VERSION DATE, for test-only libraries that Debian lacks. Dependencies are
# as they were on the date, so that no lock file is needed.
install_from_npm() {
  local stamp=$tools/npm/node_modules/$1/.installed-$2
  [ ! -e "$stamp" ] || return 0
  command -v npm >/dev/null || install_packages npm
  if ! command -v npm >/dev/null; then
    echo "No npm, so tests that need $1 are skipped" >&2
    return
  fi
  echo "Installing from npm into .tools: $1 $2" >&2
  npm install --prefix "$tools/npm" --before "$3" --save-exact --no-package-lock --ignore-scripts \
    --no-audit --no-fund --loglevel error "$1@$2" >&2
  touch "$stamp"
}

set_up_bench() {
  install_packages "${build_packages[@]}" "${bench_packages[@]}"
  unpack_servers webdis
  # Debian's server is this program under another name.
  mkdir -p "$tools/bin"
  ln -sf /usr/bin/redis-check-rdb "$tools/bin/redis-server"
}

set_up_tests() {
  set_up_bench
  install_packages "${deb_packages[@]}" "${test_packages[@]}"
  install_from_conda_forge docker-compose kvrocks kubernetes-helm
  install_from_npm @grafana/data 12.1.0 2025-08-01 # The Grafana of deploy/compose.
  unpack_servers nginx prometheus prometheus-alertmanager
  unpack_servers promtool # Part of prometheus until Debian 13.
  # Debian's Alertmanager starts only with its templates in this one place.
  local templates=/usr/share/prometheus/alertmanager
  if [ -d "$tools$templates" ] && [ ! -e "$templates/default.tmpl" ]; then
    echo "Copying Alertmanager's templates to $templates" >&2
    as_root install -D -m 644 -t "$templates" "$tools$templates"/*.tmpl
  fi
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  (cd "$root" && cmake --preset "$preset" --log-level=WARNING >/dev/null &&
    cmake --build --preset "$preset" ${1:+--target "$@"}) >&2
}
