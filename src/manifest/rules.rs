//! The operator's side of what a manifest may ask.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::diagnostics::Fault;
use super::fence::Fence;
use super::tree::pasted_in;
use super::vault_path::Owner;
use super::{
    Credentials, Diagnostic, Diagnostics, FilePath, HostPattern, OwnPrefix, ProtectedId, RiskTier,
    Signers, Source, VaultPath, plain_lines,
};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const USUAL_APPROVAL_LIFETIME: Duration = DAY.saturating_mul(90);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "lifetime")]
    pub max_ttl: Duration,
    #[serde(deserialize_with = "count")]
    pub max_uses: u32,
    #[serde(serialize_with = "as_days", deserialize_with = "lifetime")]
    pub max_approval_lifetime: Duration,
    /// A skill needs no elevated review for its own folder under these, and never gets another's.
    pub own_prefixes: Vec<OwnPrefix>,
    /// Absolute paths that a skill may read without elevated review.
    pub readable_paths: BTreeSet<FilePath>,
    /// Absolute paths that a skill may read and write without elevated review.
    pub writable_paths: BTreeSet<FilePath>,
    /// Lower ceilings for single tiers.
    pub tiers: BTreeMap<RiskTier, TierRules>,
    pub hosts: Fence<HostPattern>,
    pub paths: Fence<FilePath>,
    pub workspaces: Fence<FilePath>,
    pub vault: Fence<VaultPath>,
    /// Where each protected resource is; never at another ID. The operator's entries move the
    /// standard ones or add to them, and cannot remove one.
    #[serde(deserialize_with = "over_standard_resources")]
    pub protected_resources: BTreeMap<ProtectedId, FilePath>,
    pub signatures: Signers,
    pub operations: super::OperationRules,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TierRules {
    #[serde(serialize_with = "humantime_serde::serialize", deserialize_with = "some_lifetime")]
    #[serde(skip_serializing_if = "Option::is_none")]
    max_ttl: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_uses: Option<NonZeroU32>,
}

/// The most that one token may have. Never zero, which to Vault is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ceilings {
    pub ttl_seconds: u32,
    pub uses: u32,
}

impl Default for Rules {
    fn default() -> Self {
        let defaults = Credentials::default();
        Self {
            max_ttl: Duration::from_secs(defaults.ttl_seconds().into()),
            max_uses: defaults.uses(),
            max_approval_lifetime: DAY * 365,
            own_prefixes: vec![OwnPrefix::standard()],
            readable_paths: BTreeSet::new(),
            writable_paths: BTreeSet::new(),
            tiers: BTreeMap::new(),
            hosts: Fence::default(),
            paths: Fence::default(),
            workspaces: Fence::default(),
            vault: Fence::default(),
            protected_resources: ProtectedId::standard().collect(),
            signatures: Signers::default(),
            operations: Default::default(),
        }
    }
}

impl Rules {
    pub fn read(path: &Path) -> Result<Self, Diagnostics> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Diagnostic::in_file(&name, error))?;
        Self::parse(&Source::read("the rules file", name, file)?)
    }

    pub fn parse(Source { name, text }: &Source) -> Result<Self, Diagnostics> {
        // An interrupted write leaves an empty file, which would quietly lift every ban.
        if text.trim().is_empty() {
            let message =
                "the rules file is empty; write a comment in it if the defaults are meant";
            return Err(Diagnostic::in_file(name, message).into());
        }
        let text = &plain_lines(text);
        let (rules, faults) = match toml::from_str::<Self>(text) {
            Ok(rules) => {
                let faults = rules.contradictions().map(|message| Fault { span: None, message });
                let faults = faults.collect();
                (rules, faults)
            }
            Err(error) => {
                let fault = Fault { span: error.span(), message: error.message().to_owned() };
                let pasted = error.span().and_then(|span| pasted_in(text, span.start));
                (Self::default(), vec![pasted.unwrap_or(fault)])
            }
        };
        Diagnostics::refuse_faults(name, text, faults).map(|()| rules)
    }

    /// Entries that would not do what their author must have meant.
    fn contradictions(&self) -> impl Iterator<Item = String> {
        let raised = self.tiers.iter().filter(|(_, tier)| {
            tier.max_ttl > Some(self.max_ttl)
                || tier.max_uses.is_some_and(|uses| uses.get() > self.max_uses)
        });
        let raised = raised.map(|(tier, _)| {
            format!(
                "`tiers.{tier}` is above the ceilings of {} and {} uses, and a tier can only lower \
                 them; raise `max_ttl` or `max_uses` on top",
                format_duration(self.max_ttl),
                self.max_uses
            )
        });
        let bans = self.paths.banned.iter().filter(|path| matches!(path, FilePath::Home(_)));
        let roots = self.workspaces.entries().chain(self.paths.allowed.iter().flatten());
        let roots = roots.chain(&self.readable_paths).chain(&self.writable_paths);
        let relative = bans.chain(roots.filter(|path| !matches!(path, FilePath::Absolute(_))));
        let unknown = self.paths.banned.iter();
        let unknown = unknown.filter(|path| matches!(self.locate(path), FilePath::Protected(_)));
        raised.chain(self.operations.contradictions()).chain(
            relative.chain(unknown).map(|path| {
                format!("`{path}` names no place on the host here; give an absolute path")
            }),
        )
    }

    pub fn ceilings(&self, tier: RiskTier) -> Ceilings {
        let TierRules { max_ttl, max_uses } = self.tiers.get(&tier).cloned().unwrap_or_default();
        let ttl = max_ttl.unwrap_or(self.max_ttl).min(self.max_ttl);
        Ceilings {
            ttl_seconds: ttl.as_secs().try_into().unwrap_or(u32::MAX),
            uses: max_uses.map_or(self.max_uses, NonZeroU32::get).min(self.max_uses),
        }
    }

    /// How long an approval lasts when its reviewer does not say.
    pub fn usual_approval_lifetime(&self) -> Duration {
        USUAL_APPROVAL_LIFETIME.min(self.max_approval_lifetime)
    }

    /// The protected resource that `path` names, by its ID or by its file.
    pub fn protected_id<'a>(&'a self, path: &'a FilePath) -> Option<&'a ProtectedId> {
        match path {
            FilePath::Protected(id) => Some(id),
            _ => self
                .protected_resources
                .iter()
                .find(|(_, file)| file.covers(path))
                .map(|(id, _)| id),
        }
    }

    /// The place that `path` stands for. An unknown ID stays as it is.
    pub fn locate<'a>(&'a self, path: &'a FilePath) -> &'a FilePath {
        match path {
            FilePath::Protected(id) => self.protected_resources.get(id).unwrap_or(path),
            _ => path,
        }
    }

    pub(super) fn owners<'a>(&self, path: &'a VaultPath) -> impl Iterator<Item = Owner<'a>> {
        self.own_prefixes.iter().filter_map(|prefix| prefix.owner(path))
    }
}

/// A long time as people write it. A year would otherwise read as months, days, hours and minutes.
pub fn in_days(time: Duration) -> String {
    match (time.as_secs() / DAY.as_secs(), time.as_secs() % DAY.as_secs()) {
        (days, 0) => format!("{days}d"),
        _ => format_duration(time).to_string(),
    }
}

fn as_days<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&in_days(*time))
}

pub(super) fn lifetime<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let lifetime: Duration = humantime_serde::deserialize(from)?;
    if lifetime.as_secs() == 0 {
        return Err(de::Error::custom(
            "a ceiling must be a second or more; give one such as \"10m\"",
        ));
    }
    Ok(lifetime)
}

fn some_lifetime<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    lifetime(from).map(Some)
}

fn count<'de, D: Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    NonZeroU32::deserialize(from).map(NonZeroU32::get)
}

fn over_standard_resources<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<ProtectedId, FilePath>, D::Error> {
    let given = BTreeMap::<ProtectedId, String>::deserialize(from)?.into_iter();
    let given =
        given.map(|(id, file)| Ok((id, FilePath::place(&file).map_err(de::Error::custom)?)));
    ProtectedId::standard().map(Ok).chain(given).collect()
}
