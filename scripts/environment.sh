# Sourced by the other scripts. Installs what is missing, and defines `in_environment COMMAND...`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

system_packages=(
    libvulkan1 mesa-vulkan-drivers fonts-dejavu-core
    libegl1 libgl1 libfontconfig1 libdbus-1-3 libglib2.0-0 libx11-xcb1 libxkbcommon-x11-0
    libxcb-{cursor0,icccm4,image0,keysyms1,randr0,render-util0,shape0,shm0,sync1,util1,xfixes0,xkb1}
)

say() { echo "onnxscope: $*" >&2; }

find_python() {
    local candidate
    for candidate in "${PYTHON:-python3}" python3.{14,13,12,11} python; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$candidate" -c 'import sys; print(sys.executable)'
            return
        fi
    done
    say "Python 3.11 or newer is needed. Install it, or set PYTHON to its path."
    return 1
}

is_installed() {
    # Ubuntu 24.04 and Debian 13 renamed some libraries with the suffix t64.
    [[ $(dpkg-query -W -f='${Status}\n' "$1" "$1t64" 2>/dev/null) == *"ok installed"* ]]
}

install_system_packages() {
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        if [[ $(uname) == Linux && ! -d $root/.venv ]]; then
            say "you need your distribution's equivalents of: $*"
        fi
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    "$python" -c 'import ensurepip' 2>/dev/null || missing+=("$(basename "$(readlink -f "$python")")-venv")
    ((${#missing[@]})) || return 0

    say "installing system packages with apt-get: ${missing[*]}"
    if ((EUID != 0)); then
        as_root=(sudo)
        [[ -t 0 ]] || as_root+=(--non-interactive)
    fi
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    # One unreachable source fails the update, though the others may hold all that is needed.
    "${apt[@]}" update >&2 || true
    if ! "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2; then
        say "could not install them. Run as root: apt-get install ${missing[*]}"
    fi
}

find_uv() {
    if [[ ! -x $root/.tools/bin/uv ]]; then
        say "making the Python environment in $root/.venv"
        "$python" -m venv "$root/.tools" >&2
        "$root/.tools/bin/python" -m pip install --quiet 'uv>=0.9,<1' >&2
    fi
    uv=$root/.tools/bin/uv
}

in_environment() {
    env -u VIRTUAL_ENV "$uv" run --quiet --project "$root" --python "$python" "$@"
}

python=$(find_python)
install_system_packages "${system_packages[@]}"
find_uv
