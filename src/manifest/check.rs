//! The rules that a manifest's values must meet together.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};

use super::source::JUSTIFICATION;
use super::{
    Diagnostic, Diagnostics, EnvName, HostRule, Manifest, RiskTier, Rules, SecretBinding, SkillId,
};

/// Each becomes a Vault policy, which every token of the skill then carries.
const MAX_VAULT_PATHS: usize = 256;
/// More than anybody reviews. It also bounds the work of comparing two versions.
const MAX_ENTRIES: usize = 2_000;

const SHELLS: [&str; 21] = [
    "ash", "bash", "bsd-csh", "busybox", "csh", "dash", "elvish", "fish", "ksh", "lksh", "mksh",
    "nu", "oksh", "posh", "pwsh", "rbash", "sh", "tcsh", "toybox", "yash", "zsh",
];

/// Also as a path, or under a name such as `ksh93` or `zsh-static`.
pub fn names_a_shell(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program).trim_end_matches("static");
    SHELLS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c)))
}

/// What a rule is about. It outlasts normalising, so it leads back to the place in the source.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Subject {
    key: &'static str,
    item: String,
}

impl Subject {
    pub fn key(key: &'static str) -> Self {
        Self::item(key, "")
    }

    pub fn item(key: &'static str, item: impl Display) -> Self {
        Self { key, item: item.to_string() }
    }

    pub fn secret(key: &'static str, secret: &SecretBinding) -> Self {
        let SecretBinding { path, field, env, file, .. } = secret;
        Self::item(key, format_args!("{path} {field} {env:?} {file:?}"))
    }
}

impl Manifest {
    /// Applies the rules of [`Source::parse`](super::Source::parse) to a stored manifest.
    pub fn check(&self, id: &SkillId, rules: &Rules) -> Result<(), Diagnostics> {
        let breaches = breaches(self, id, Some(rules)).into_iter();
        Diagnostics::refuse_any(breaches.map(|(_, message)| Diagnostic::new(message)))
    }
}

pub(super) fn breaches(
    manifest: &Manifest,
    id: &SkillId,
    rules: Option<&Rules>,
) -> Vec<(Subject, String)> {
    let mut check = Check { manifest, breaches: Vec::new() };
    if !check.lists_are_short() {
        return check.breaches;
    }
    check.tier();
    check.programs();
    check.hosts();
    check.variables();
    if check.vault_paths_are_few() {
        check.vault_grants();
        check.secrets();
    }
    // Without the operator's rules, nobody knows where the protected resources are.
    let unplaced = Rules { protected_resources: BTreeMap::new(), ..Rules::default() };
    check.protected_writes(rules.unwrap_or(&unplaced));
    if let Some(rules) = rules {
        check.under(id, rules);
    }
    check.breaches
}

pub(super) struct Check<'a> {
    pub manifest: &'a Manifest,
    pub breaches: Vec<(Subject, String)>,
}

impl Check<'_> {
    pub fn breach(&mut self, subject: Subject, message: fmt::Arguments) {
        self.breaches.push((subject, message.to_string()));
    }

    fn lists_are_short(&mut self) -> bool {
        let Manifest { files, network, .. } = self.manifest;
        let paths = files.read.len() + files.write.len() + files.deny_write.len();
        let hosts = network.allow.iter().map(|rule| rule.paths.len().max(1)).sum();
        for (key, count) in [("files", paths), ("network", hosts)] {
            if count > MAX_ENTRIES {
                self.breach(Subject::key(key), format_args!(
                    "{count} entries in `{key}` are over the limit of {MAX_ENTRIES}; merge them with folders or wildcards"
                ));
            }
        }
        paths.max(hosts) <= MAX_ENTRIES
    }

    fn tier(&mut self) {
        if self.manifest.shell && self.manifest.risk_tier == RiskTier::L0 {
            self.breach(Subject::key("shell"), format_args!(
                "an L0 skill cannot have `shell: true`; raise `risk_tier`, or list its programs in `binaries`"
            ));
        }
    }

    fn programs(&mut self) {
        let Manifest { shell, binaries, .. } = self.manifest;
        for program in binaries.iter().filter(|it| !shell && names_a_shell(it.as_str())) {
            self.breach(Subject::item("binaries", program), format_args!(
                "`{program}` is a shell, which `binaries` cannot allow; remove it, or set `shell: true`"
            ));
        }
    }

    fn hosts(&mut self) {
        for rule in
            self.manifest.network.allow.iter().filter(|rule| rule.host.spans_public_suffix())
        {
            self.breach(Subject::item("allow", rule.endpoint()), format_args!(
                "`{}` covers names that anybody can register; name the hosts, or a domain with one owner",
                rule.host
            ));
        }
    }

    fn variables(&mut self) {
        let Manifest { env, credentials, .. } = self.manifest;
        let plain = env.keys().map(|name| ("env", name));
        let secret = credentials
            .secrets
            .iter()
            .filter_map(|secret| Some(("secrets.env", secret.env.as_ref()?)));
        let mut taken = HashSet::<&EnvName>::new();
        for (key, name) in plain.chain(secret) {
            let subject = Subject::item(key, name);
            if name.is_reserved() {
                self.breach(
                    subject,
                    format_args!(
                        "the variable `{name}` is reserved; remove it, or use another name"
                    ),
                );
            } else if !taken.insert(name) {
                self.breach(
                    subject,
                    format_args!(
                        "the variable `{name}` is set twice; give each value its own name"
                    ),
                );
            }
        }
        for (name, _) in
            env.iter().filter(|(_, value)| value.contains('\0') || value.len() > 32 * 1024)
        {
            self.breach(Subject::item("env", name), format_args!(
                "the value of `{name}` holds a NUL or is over 32 KB; put it in a file of the package"
            ));
        }
    }

    fn vault_paths_are_few(&mut self) -> bool {
        let credentials = &self.manifest.credentials;
        let count = credentials.vault.len() + credentials.secrets.len();
        if count > MAX_VAULT_PATHS {
            self.breach(Subject::key("credentials"), format_args!(
                "{count} `vault` and `secrets` entries are over the limit of {MAX_VAULT_PATHS}; merge paths with a final `/*`"
            ));
        }
        count <= MAX_VAULT_PATHS
    }

    fn vault_grants(&mut self) {
        let grants = &self.manifest.credentials.vault;
        for (index, grant) in grants.iter().enumerate() {
            let (path, subject) = (&grant.path, Subject::item("vault", &grant.path));
            if grant.capabilities.is_empty() {
                self.breach(
                    subject.clone(),
                    format_args!("`{path}` has no capabilities; list some, such as `[read]`"),
                );
            }
            // A wildcard sorts before all that it covers, since `*` is below every other character.
            if let Some(wider) =
                grants.iter().take(index).find(|other| other.path.covers(path.as_str()))
            {
                self.breach(
                    subject,
                    format_args!(
                        "`{path}` overlaps `{}`, and Vault would apply only one of them; keep one",
                        wider.path
                    ),
                );
            }
        }
    }

    fn secrets(&mut self) {
        let Manifest { credentials, network, .. } = self.manifest;
        let allowed = network.allow.iter().map(HostRule::endpoint).collect();
        let unbound = credentials.secrets.iter().filter(|secret| !secret.has_stand_in());
        let real_values: HashSet<_> = unbound.map(SecretBinding::value).collect();
        let mut files = HashSet::new();
        for secret in &credentials.secrets {
            let SecretBinding { path, field, env, file, hosts, prefix } = secret;
            let mut breach =
                |message: fmt::Arguments| self.breach(Subject::secret("secrets", secret), message);
            if path.is_wildcard() {
                breach(format_args!("`{path}` is a wildcard; give the path of one secret"));
            }
            if env.is_none() && file.is_none() {
                breach(format_args!(
                    "`{field}` of `{path}` is delivered nowhere; add `env` or `file`"
                ));
            }
            if prefix.is_some() && hosts.is_empty() {
                breach(format_args!(
                    "`{field}` of `{path}` has a `prefix` but no stand-in; add `hosts`"
                ));
            }
            if let Some(grant) =
                credentials.vault.iter().find(|grant| grant.path.covers(path.as_str()))
            {
                breach(format_args!(
                    "the `vault` path `{}` would let the skill's own token reach the secret `{path}`; narrow or remove it",
                    grant.path
                ));
            }
            if !hosts.is_empty() && real_values.contains(&secret.value()) {
                breach(format_args!(
                    "`{field}` of `{path}` is also delivered as its real value, so `hosts` protects nothing; give both entries `hosts`"
                ));
            }
            if let Some(name) = file.as_ref().filter(|name| !files.insert(*name)) {
                self.breach(
                    Subject::item("secrets.file", name),
                    format_args!("two secrets go to the file `{name}`; give each its own name"),
                );
            }
            for host in hosts.iter().filter(|host| !host.is_within(&allowed)) {
                self.breach(Subject::secret("secrets.hosts", secret), format_args!(
                    "the secret's host `{host}` is outside `network.allow`; add it there, or write it as it stands there, port included"
                ));
            }
        }
    }

    fn protected_writes(&mut self, rules: &Rules) {
        let Manifest { files, risk_tier, justification, .. } = self.manifest;
        for (id, path) in self.manifest.protected_writes(rules) {
            let mut breach =
                |message: fmt::Arguments| self.breach(Subject::item("write", path), message);
            if justification.is_none() {
                breach(format_args!(
                    "writing the protected `{id}` needs a reason; add `{JUSTIFICATION}`"
                ));
            }
            if *risk_tier < RiskTier::L2 {
                breach(format_args!(
                    "an {risk_tier} skill cannot write the protected `{id}`; set `risk_tier: L2` or above"
                ));
            }
            if let Some(denied) = files
                .deny_write
                .iter()
                .find(|denied| rules.locate(denied).covers(rules.locate(path)))
            {
                breach(format_args!(
                    "`{id}` is in `write`, but `deny_write` has `{denied}`; remove one of them"
                ));
            }
        }
    }
}
