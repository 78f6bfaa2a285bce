# shellcheck shell=bash
# Programs that come from the system's package manager, or from conda-forge.

# Distributions keep servers off an ordinary user's PATH. The newest PostgreSQL wins.
find_servers() {
    local folder
    while read -r folder; do
        PATH=$PATH:$folder
    done < <(compgen -G '/usr/lib/postgresql/*/bin' | sort -rV)
    PATH=$PATH:/usr/sbin
}

# Debian splits ensurepip off python3, and a virtualenv cannot be made without it.
is_installed() {
    case $1 in
    python3) python3 -c 'import ensurepip' 2>/dev/null ;;
    *) have "$1" ;;
    esac
}

# package_of MANAGER PROGRAM
package_of() {
    case $1:$2 in
    *:bwrap) echo bubblewrap ;;
    apt-get:chromedriver) echo chromium-driver ;;
    apt-get:initdb) echo postgresql ;;
    apt-get:javac) echo default-jdk-headless ;;
    apt-get:psql) echo postgresql-client ;;
    apt-get:python3) echo python3-venv ;;
    apt-get:ssh-keygen) echo openssh-client ;;
    dnf:initdb) echo postgresql-server ;;
    dnf:javac) echo java-devel ;;
    dnf:psql) echo postgresql ;;
    dnf:shellcheck) echo ShellCheck ;;
    dnf:ssh-keygen) echo openssh ;;
    *) echo "$2" ;;
    esac
}

# need PROGRAM...: installs those that are missing.
need() {
    local program manager missing=() packages=() as_root=()
    find_servers
    for program; do
        is_installed "$program" || missing+=("$program")
    done
    ((${#missing[@]})) || return 0

    if have apt-get; then
        manager=apt-get
    elif have dnf; then
        manager=dnf
    else
        die "install these programs, then try again: ${missing[*]}"
    fi
    for program in "${missing[@]}"; do
        packages+=("$(package_of "$manager" "$program")")
    done

    say "Missing: ${missing[*]}. This step needs root: $manager install ${packages[*]}"
    if ((EUID != 0)); then
        have sudo || die "there is no sudo here: run that command as root, then try again"
        as_root=(sudo)
    fi
    if [[ $manager == apt-get ]]; then
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qqy --no-install-recommends "${packages[@]}"
    else
        "${as_root[@]}" dnf install -qy "${packages[@]}"
    fi
    find_servers
}

find_conda() { command -v micromamba || command -v mamba || command -v conda; }

# from_conda_forge FOLDER PACKAGE
from_conda_forge() {
    "$(find_conda)" create --yes --quiet --prefix "$1" \
        --override-channels --channel conda-forge "$2" >&2
}
