//! The skill's ID and the other plain names in a manifest.

use std::path::Path;
use std::str::FromStr;

use super::{FilePath, refuse};
use crate::text::{Invalid, parsed_string};

parsed_string! {
    /// Holds no `_`, which separates the parts of the names that the broker makes in Vault.
    SkillId
}

impl SkillId {
    /// The folder's name in lower case, with one `-` for each run of other characters.
    pub fn from_folder(folder: &Path) -> Result<Self, Invalid> {
        // `.` and `..` have a name only once they are resolved.
        let resolved = folder.file_name().is_none().then(|| folder.canonicalize().ok()).flatten();
        let name = resolved.as_deref().unwrap_or(folder).file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_ascii_lowercase();
        let mut id = String::new();
        for c in name.chars() {
            if c.is_ascii_alphanumeric() {
                id.push(c);
            } else if id.ends_with(['.', '-']) {
                id.pop();
                id.push('-');
            } else if !id.is_empty() {
                id.push(if c == '.' { '.' } else { '-' });
            }
        }
        id.trim_end_matches(['.', '-']).parse().map_err(|_| {
            Invalid(format!("the folder's name `{name}` makes no skill ID; give one with --id"))
        })
    }
}

impl FromStr for SkillId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        };
        if text.len() > 64 || !text.split(['.', '-']).all(is_word) {
            refuse!(
                "`{text}` is not a skill ID; use up to 64 lower-case letters and digits, \
                 with single `.` or `-` between them"
            );
        }
        Ok(Self(text.to_owned()))
    }
}

/// Whether `text` is 1 to `limit` ASCII letters, digits and characters out of `others`.
pub(super) fn is_made_of(text: &str, others: &str, limit: usize) -> bool {
    (1..=limit).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $is_valid:expr, $otherwise:literal) => {
        parsed_string! { $(#[$doc])* $name }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                let is_valid: fn(&str) -> bool = $is_valid;
                if !is_valid(text) {
                    refuse!("`{text}` is not {}", $otherwise);
                }
                Ok(Self(text.to_owned()))
            }
        }
    };
}

name! {
    /// The name of an environment variable.
    EnvName,
    |text| is_made_of(text, "_", 128) && !text.starts_with(|c: char| c.is_ascii_digit()),
    "a variable name; use up to 128 letters, digits and `_`, with no digit first"
}

name! {
    /// The exact name of an MCP tool.
    ToolName,
    |text| is_made_of(text, "_-./:", 128),
    "a tool name; give each tool's exact name, in up to 128 letters, digits and `_-./:`"
}

name! {
    /// A program's name on `PATH`, or its absolute path.
    Program,
    |text| match text.parse() {
        Ok(FilePath::Absolute(path)) => path == text,
        _ => is_file_name(text),
    },
    "a program; give its name, such as `python3`, or its absolute path, without arguments"
}

name! {
    /// The name of a file in `$SKILLKEY_SECRETS_DIR`.
    FileName,
    is_file_name,
    "a plain file name; give one such as `token.json`, which appears in $SKILLKEY_SECRETS_DIR"
}

name! {
    /// A key in the data of a Vault secret.
    FieldName,
    |text| is_made_of(text, "_-.:/@ ", 128) && text.trim() == text,
    "a field name; use up to 128 letters, digits, inner spaces and `_-.:/@`"
}

name! {
    /// How a stand-in begins, for clients that check the shape of their key.
    StandInPrefix,
    |text| is_made_of(text, "_-.", 32),
    "a prefix for a stand-in; use up to 32 letters, digits and `_-.`, such as `xoxb-`"
}

fn is_file_name(text: &str) -> bool {
    is_made_of(text, "_-.+", 128) && !matches!(text, "." | "..")
}

impl EnvName {
    /// Whether the supervisor sets this variable, or it decides which code is loaded, where
    /// traffic goes or whom TLS trusts. Case is ignored, as many clients ignore it.
    pub fn is_reserved(&self) -> bool {
        const NAMES: &str = "PATH HOME TMPDIR PWD SKILL_DIR WORKSPACE \
            BASH_ENV ENV GCONV_PATH GLIBC_TUNABLES NODE_OPTIONS \
            HTTP_PROXY HTTPS_PROXY FTP_PROXY ALL_PROXY NO_PROXY GRPC_PROXY NODE_USE_ENV_PROXY \
            NPM_CONFIG_PROXY NPM_CONFIG_HTTPS_PROXY HOSTALIASES LOCALDOMAIN RES_OPTIONS \
            NODE_EXTRA_CA_CERTS NODE_TLS_REJECT_UNAUTHORIZED NPM_CONFIG_CAFILE PIP_CERT DENO_CERT \
            CARGO_HTTP_CAINFO GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HTTPLIB2_CA_CERTS SSLKEYLOGFILE";
        const PREFIXES: [&str; 7] =
            ["LD_", "DYLD_", "VAULT_", "SKILLKEY_", "SSL_CERT_", "OPENSSL_", "GIT_SSL_"];
        let name = self.0.to_ascii_uppercase();
        NAMES.split(' ').any(|reserved| reserved == name)
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || name.ends_with("_CA_BUNDLE")
    }
}
