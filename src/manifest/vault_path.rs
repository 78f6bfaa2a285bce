//! Vault API paths, and whose they are.

use std::str::FromStr;

use super::names::is_made_of;
use super::{SkillId, refuse};
use crate::text::{Invalid, parsed_string};

parsed_string! {
    /// A literal API path with at most a final `/*`, so it means the same in a policy and in a URL.
    VaultPath
}

impl VaultPath {
    /// Whether a policy on this path applies to `path`, which may end in `/*` too.
    pub fn covers(&self, path: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == path, |folder| path.starts_with(folder))
    }

    pub fn is_wildcard(&self) -> bool {
        self.0.ends_with('*')
    }
}

impl FromStr for VaultPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let literal = text.trim_suffix("/*");
        if literal.contains(['*', '+', '{']) {
            refuse!(
                "`{text}` holds a wildcard or a template; give a literal path, with at most a final `/*`"
            );
        }
        if !is_made_of(literal, "/-_.@:=~", 512) {
            refuse!("`{text}` is not a Vault path; use up to 512 letters, digits and `/-_.@:=~`");
        }
        if literal.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            refuse!(
                "`{text}` has an empty, `.` or `..` segment; write it like `secret/data/skills/ID/api`"
            );
        }
        let mount = literal.split('/').next().unwrap_or(literal).to_ascii_lowercase();
        if matches!(mount.as_str(), "sys" | "auth" | "identity") {
            refuse!(
                "`{text}` is in `{mount}/`, which controls Vault itself; name a path in a secrets engine"
            );
        }
        Ok(Self(text.to_owned()))
    }
}

parsed_string! {
    /// Where each skill keeps its own secrets, such as `secret/data/skills/{id}/`.
    OwnPrefix
}

/// How a path lies to the folders that belong to single skills.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Owner<'a> {
    Skill(&'a str),
    /// A wildcard over every skill's folder.
    EverySkill,
}

impl OwnPrefix {
    const PLACEHOLDER: &str = "{id}/";

    pub(super) fn standard() -> Self {
        Self("secret/data/skills/{id}/".to_owned())
    }

    pub fn of(&self, id: &SkillId) -> String {
        format!("{}{id}/", self.parent())
    }

    fn parent(&self) -> &str {
        self.0.trim_end_matches(Self::PLACEHOLDER)
    }

    /// The API path for one that names a skill's folder as `vault kv` does, without `data/`.
    pub(super) fn api_form(&self, path: &VaultPath) -> Option<String> {
        let (mount, folder) = self.parent().split_once("/data/")?;
        let rest = path.as_str().strip_prefix(mount)?.strip_prefix('/')?;
        rest.starts_with(folder).then(|| format!("{mount}/data/{rest}"))
    }

    pub(super) fn owner<'a>(&self, path: &'a VaultPath) -> Option<Owner<'a>> {
        twins(self.parent()).find_map(|parent| {
            if path.covers(&parent) {
                return Some(Owner::EverySkill);
            }
            path.as_str().strip_prefix(&parent)?.split('/').next().map(Owner::Skill)
        })
    }
}

const KV_ROUTES: [&str; 7] =
    ["data", "metadata", "detailed-metadata", "subkeys", "delete", "undelete", "destroy"];

/// The paths through which KV v2 reaches what is in `folder`. Without `/data/`, they are all itself.
fn twins(folder: &str) -> impl Iterator<Item = String> {
    KV_ROUTES.into_iter().map(|twin| folder.replacen("/data/", &format!("/{twin}/"), 1))
}

/// Every API path that `folder` may mean. `vault kv` leaves out the `data/` after the mount, and a
/// mount can end at any `/`.
pub(super) fn spellings(folder: &str) -> impl Iterator<Item = String> {
    let cuts = folder.match_indices('/').map(|(at, _)| folder.split_at(at));
    let routed =
        cuts.flat_map(|(mount, rest)| KV_ROUTES.map(|route| format!("{mount}/{route}{rest}")));
    twins(folder).chain(routed)
}

impl FromStr for OwnPrefix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some(parent) = text.trim_suffix('/').strip_suffix("/{id}") else {
            refuse!("`{text}` is not a prefix template; end it with `/{}`", Self::PLACEHOLDER);
        };
        format!("{parent}/*").parse::<VaultPath>()?;
        Ok(Self(format!("{parent}/{}", Self::PLACEHOLDER)))
    }
}
