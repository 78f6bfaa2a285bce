# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets cache.
# Puts Vault on PATH, installing it into the cache if need be.
# SKILLKEY_VAULT_MIRROR replaces HashiCorp's download site; the checksums below still apply.

vault_version=2.0.1

# Pinned here, because a checksum fetched from beside the archive proves nothing about the site.
vault_checksum() {
    case $1 in
    linux_amd64) echo c6ed3be36a750875906916716680322719920a102f98c9a0b3105ecff63b9e34 ;;
    linux_arm64) echo 02c7400faff71e284f4140a9119fe2eeba3ed472c467fe175a13e70fbb7ce821 ;;
    *) die "no checksum is pinned for $1: put Vault on PATH yourself" ;;
    esac
}

# download_vault FOLDER: leaves FOLDER/bin/vault.
download_vault() {
    local platform expected actual url
    platform=$(uname -sm | sed 's/Linux /linux_/; s/x86_64/amd64/; s/aarch64/arm64/')
    expected=$(vault_checksum "$platform")
    url=${SKILLKEY_VAULT_MIRROR:-https://releases.hashicorp.com}
    url+=/vault/$vault_version/vault_${vault_version}_$platform.zip

    need curl unzip
    say "Downloading $url"
    mkdir -p "$1/bin"
    curl --fail --location --silent --show-error --output "$1/vault.zip" "$url" ||
        die "cannot download Vault: put it on PATH yourself, or set SKILLKEY_VAULT_MIRROR"
    actual=$(sha256sum <"$1/vault.zip" | cut -d' ' -f1)
    [[ $actual == "$expected" ]] || die "wrong checksum for $url: expected $expected, got $actual"
    unzip -q "$1/vault.zip" vault -d "$1/bin"
    chmod 755 "$1/bin/vault"
}

need_vault() {
    have vault && return
    local folder=$cache/vault-$vault_version/bin staging
    if [[ ! -x $folder/vault ]]; then
        # Staged and then renamed, so that an interrupted install is never taken for a whole one.
        mkdir -p "$cache"
        staging=$(mktemp -d "$cache/staging.XXXXXX")
        on_exit rm -rf "$staging"
        if find_conda >/dev/null; then
            say "Installing Vault $vault_version from conda-forge into $folder"
            from_conda_forge "$staging/vault" "vault=$vault_version"
        else
            download_vault "$staging/vault"
        fi
        mkdir -p "$folder"
        mv "$staging/vault/bin/vault" "$folder/vault"
    fi
    PATH=$folder:$PATH
}
