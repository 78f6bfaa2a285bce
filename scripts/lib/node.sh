# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets cache.
# Puts a current Node.js on PATH. The distributions' packages are too old.

node_version=26

has_current_node() {
    have node && (($(node -p 'parseInt(process.versions.node)') >= node_version))
}

need_node() {
    has_current_node && return
    local folder=$cache/node-$node_version
    PATH=$folder/bin:$PATH
    has_current_node && return
    find_conda >/dev/null || die "put Node.js $node_version or later on PATH, then try again"
    say "Installing Node.js $node_version from conda-forge into $folder"
    from_conda_forge "$folder" "nodejs=$node_version"
    hash -r
}
