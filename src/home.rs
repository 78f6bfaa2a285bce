//! The user's home, and what in it no skill may reach, under the sandbox and the tool gate alike.

use std::path::{self, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use uzers::os::unix::UserExt;

use crate::text::Invalid;
use crate::transport::{TOKEN_FILE, path_from_env};

/// The home in the user database, whatever `HOME` says.
static ACCOUNT_HOME: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let user = uzers::get_user_by_uid(uzers::get_current_uid())?;
    Some(user.home_dir().to_owned()).filter(|home| home.is_absolute())
});

/// `$HOME`, which may point anywhere, and the account's own. Both are free of symlinks.
pub fn user_homes() -> impl Iterator<Item = PathBuf> {
    env::home_dir().into_iter().chain(ACCOUNT_HOME.clone()).flat_map(fs::canonicalize)
}

/// Holds skills' private homes, and the files of `setup` and `dev` unless they are told otherwise.
pub fn state_folder() -> Result<PathBuf, Invalid> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".local/state")));
    base.map(|base| base.join("skillkey"))
        .ok_or_else(|| Invalid("there is no home folder: give --dir".into()))
}

/// The user's own, which no grant reveals. The paths are absolute.
pub fn credential_files() -> impl Iterator<Item = PathBuf> {
    let home = env::home_dir().and_then(|home| path::absolute(home).ok());
    // `vault login` writes the last, and renames it to the one before.
    let names = [".local/state/skillkey", ".vault-token", ".vault-token.tmp"];
    let usual = home.iter().flat_map(|home| names.map(|name| home.join(name)));
    let files = usual.chain(state_folder()).chain(path_from_env(TOKEN_FILE));
    let mut files = Vec::from_iter(files.flat_map(path::absolute));

    // What is hidden in `$HOME` is hidden in the account's home too, where the two differ.
    if let Some((set, real)) = home.zip(ACCOUNT_HOME.as_ref()).filter(|(set, real)| set != *real) {
        let twins = files.iter().filter_map(|file| Some(real.join(file.strip_prefix(&set).ok()?)));
        files.extend(Vec::from_iter(twins));
    }
    files.into_iter()
}
