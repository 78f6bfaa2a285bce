# shellcheck shell=bash
# The one file that a script sources: strict mode, the repository as the current folder, helpers.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/skillkey

say() { printf '%s\n' "$*" >&2; }

die() {
    say "error: $*"
    exit 1
}

have() { type -P "$1" >/dev/null; }

# on_exit COMMAND...: runs COMMAND however the script ends, the last registered first.
on_exit() {
    exit_steps="$(printf '%q ' "$@") || true; ${exit_steps:-}"
    trap 'eval "$exit_steps"' EXIT
}

# build [CARGO OPTION...]: builds skillkey and puts it first on PATH.
# SKILLKEY_BINARY, the absolute path of one that is already built, is taken instead.
build() {
    local binary=${SKILLKEY_BINARY:-}
    if [[ -z $binary ]]; then
        binary=$(cargo build --locked --message-format json-render-diagnostics "$@" |
            sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
    fi
    [[ $binary == /*/skillkey && -x $binary ]] || die "not the path of a skillkey binary: $binary"
    PATH=$(dirname "$binary"):$PATH
}

source scripts/lib/node.sh
source scripts/lib/packages.sh
source scripts/lib/postgres.sh
source scripts/lib/python.sh
source scripts/lib/vault.sh
