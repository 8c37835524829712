# Sourced by tools/spvdbg and tools/test, with $root set. When all is in place it starts no program, which keeps it quick.

venv=$root/.venv
bin=$venv/bin
[[ $OSTYPE == msys* || $OSTYPE == cygwin* ]] && bin=$venv/Scripts
missing=()
unset PYTHONDONTWRITEBYTECODE # compiling the package again would double each start

say() { echo "spvdbg: $*" >&2; }
give_up() { say "$@"; exit 2; }
has() { command -v "$1" >/dev/null || [[ -x ${VULKAN_SDK:-/nowhere}/bin/$1 ]]; }
exists() { compgen -G "$1" >/dev/null; }
is_debian() { [[ -e /etc/debian_version ]] && has apt-get; }

find_missing() {
    has spirv-dis && has spirv-as && has spirv-val && has spirv-opt || missing+=(spirv-tools)
    has spirv-cross || missing+=(spirv-cross)
    has glslc || missing+=(glslc)
    if is_debian; then
        exists '/usr/lib/*/libvulkan.so.1' || missing+=(libvulkan1)
        exists '/usr/share/vulkan/icd.d/lvp_icd*.json' || missing+=(mesa-vulkan-drivers)
    fi
    [[ -x $bin/python ]] || python3 -c 'import ensurepip, venv' 2>/dev/null || missing+=(python3-venv)
}

install_missing() {
    ((${#missing[@]})) || return 0
    is_debian || give_up "missing: ${missing[*]}. Type this, then try again: $(line_to_type)"
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    if ((EUID != 0)); then
        has sudo || give_up "missing: ${missing[*]}. As root, type: apt-get install ${missing[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    say "installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq >&2 || true # one broken source shouldn't stop the rest
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2 </dev/null ||
        give_up "apt-get could not install ${missing[*]}. Install the Vulkan SDK instead, and set VULKAN_SDK."
}

line_to_type() {
    case $OSTYPE in
    darwin*) echo "brew install python spirv-tools spirv-cross shaderc vulkan-loader molten-vk" ;;
    msys* | cygwin*) echo "winget install KhronosGroup.VulkanSDK Python.Python.3.12" ;;
    *) if has pacman; then
        echo "sudo pacman -S python spirv-tools spirv-cross shaderc vulkan-icd-loader vulkan-swrast"
    else
        echo "sudo dnf install python3 spirv-tools glslc vulkan-loader mesa-vulkan-drivers (spirv-cross is in the Vulkan SDK)"
    fi ;;
    esac
}

# pip_install LIST ARGUMENTS...: unless it has been done since LIST last changed.
pip_install() {
    local stamp=$venv/installed-$1
    [[ $stamp -nt $root/$1 ]] && return 0
    if has flock; then # two first runs at once would tear the environment
        mkdir -p "$venv" && exec 9>"$venv/lock" && flock 9
    fi
    if [[ ! $stamp -nt $root/$1 ]]; then
        say "installing what $1 lists into $venv"
        [[ -x $bin/pip ]] || python3 -m venv "$venv" >&2 || give_up "python3 -m venv failed. Install Python 3.10 or newer."
        "$bin/python" -m pip install --quiet "${@:2}" >&2 </dev/null || give_up "pip failed: see its message above."
        echo "$root" >"$venv/checkout"
        touch "$stamp"
    fi
    exec 9>&-
}

set_up() {
    # A virtual environment doesn't survive being moved or copied.
    local home=$root
    [[ -e $venv/checkout ]] && read -r home <"$venv/checkout"
    [[ $home == "$root" ]] || rm -rf "$venv"
    find_missing
    install_missing
    for source in "$root"/layer/*.[ch] "$root"/layer/*/*.[ch]; do # installing builds the layer
        [[ $source -nt $venv/installed-pyproject.toml ]] && rm -f "$venv/installed-pyproject.toml"
    done
    pip_install pyproject.toml --editable "$root"
    [[ -e $venv/tried-current-tools || $bin != */bin ]] || install_current_tools ||
        say "going on with the system's tools, which may not read the newest shaders. tools/test tries again."
}

# Distributions lag behind the SPIR-V that kernels use.
install_current_tools() {
    say "installing current SPIRV-Tools, shaderc and lavapipe from conda-forge into $venv/current"
    touch "$venv/tried-current-tools"
    "$bin/python" -m pip install --quiet py-rattler >&2 </dev/null && "$bin/python" "$root/tools/current_tools.py" >&2
}

set_up_tests() {
    has chromium || has chromium-browser || missing+=(chromium)
    has git || missing+=(git)
    has cc || missing+=(gcc libc6-dev) # TVM links the libraries that it exports
    has c++ || missing+=(g++)
    set_up
    [[ -x $bin/glslc ]] || install_current_tools || give_up "the tests need those tools: see the message above."
    pip_install requirements-test.txt --requirement "$root/requirements-test.txt"
    pip_install requirements-newest-tvm.txt --no-deps --upgrade --target "$venv/newest-tvm" --requirement "$root/requirements-newest-tvm.txt"
}
