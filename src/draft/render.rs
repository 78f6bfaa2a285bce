//! Writes the clues out as a manifest. What is only likely is written as a comment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::clues::{Clues, Found, Need};
use super::{Draft, DraftedSecret, known};
use crate::manifest::{Endpoint, EnvName, HostRule, Manifest, Network, Rules, SkillId};
use crate::text::Inert;

/// Of each kind. It keeps a draft short enough to read, and within a manifest's size.
const MAX_ENTRIES: usize = 50;
const MAX_HOSTS_OF_A_SECRET: usize = 8;
const BY_NAME: &str = "by the variable's name";
const FIELD: &str = "value";

type Fit<'a> = &'a dyn Fn(&Endpoint, &Found) -> bool;

struct Writer<'a> {
    id: &'a SkillId,
    rules: &'a Rules,
    text: String,
    notes: Vec<String>,
}

pub fn draft(id: &SkillId, mut clues: Clues, rules: &Rules) -> Draft {
    let mut writer = Writer { id, rules, text: String::new(), notes: clues.notes.split_off(0) };
    settle(&mut clues);
    writer.line(
        "# Drafted by `skillkey init` from the skill's own text. It grants nothing until it is",
    );
    writer.line("# approved. Remove what the skill should not have, and uncomment what it lacks.");
    writer.tier(&clues);
    writer.files(&clues);
    let hosts = writer.network(&clues);
    writer.programs(&clues);
    writer.settings(&clues);
    let secrets = writer.secrets(&clues, &hosts);
    Draft { text: writer.text, notes: writer.notes, secrets, command: clues.command }
}

/// Fills the gaps that a skill leaves to the programs and libraries that it drives.
fn settle(clues: &mut Clues) {
    let secrets: Vec<_> =
        clues.variables.keys().filter(|name| clues.is_secret(name)).cloned().collect();
    let has_secret =
        secrets.iter().any(|name| clues.variables.get(name).is_some_and(Found::is_needed));
    // If only prose names the key, a program that the skill drives reads it. Many are a menu.
    let is_implied = !has_secret && secrets.len() <= 2 && !clues.programs.is_empty();
    for name in secrets {
        let Some(found) = clues.variables.get_mut(&name) else { continue };
        if is_implied && found.need == Need::Mentioned {
            found.need = Need::Used;
        }
        let is_called =
            |(host, found): (&Endpoint, &Found)| found.is_needed() && is_own(&name, host);
        if let Some((host, _)) = known::service(name.as_str())
            && let Ok(host) = host.parse()
            && found.is_needed()
            && !clues.hosts.iter().any(is_called)
        {
            let origin = format!("the usual host for {name}");
            clues.hosts.insert(host, Found { need: Need::Used, origin, passages: BTreeSet::new() });
        }
    }
    if !clues.programs.values().any(Found::is_needed) {
        clues.programs.values_mut().for_each(|found| found.need = Need::Used);
    }
}

/// Whether a key is that of this host's service, by its name.
fn is_own(name: &EnvName, host: &Endpoint) -> bool {
    let (name, host) = (name.as_str(), host.host.as_str());
    known::is_named_after(name, host) || known::service(name).is_some_and(|(own, _)| own == host)
}

impl Writer<'_> {
    fn line(&mut self, line: impl Display) {
        self.text += &format!("{}\n", Inert(line));
    }

    fn entry(&mut self, indent: usize, is_active: bool, entry: impl Display, origin: impl Display) {
        let entry = format!("{:indent$}{}{entry}", "", if is_active { "" } else { "# " });
        self.line(format_args!("{entry:<46} # {origin}"));
    }

    /// The first few of `found`, the needed ones first.
    fn chosen<'f, K>(
        &mut self,
        what: &str,
        found: impl IntoIterator<Item = (&'f K, &'f Found)>,
    ) -> Vec<(&'f K, &'f Found)> {
        let (mut needed, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(_, found)| found.is_needed());
        if needed.len() > MAX_ENTRIES {
            let count = needed.len();
            self.notes.push(format!("it uses {count} {what}, and only {MAX_ENTRIES} are drafted"));
        }
        needed.extend(others.into_iter().take(10));
        needed.truncate(MAX_ENTRIES);
        needed
    }

    fn tier(&mut self, clues: &Clues) {
        match clues.written.keys().next() {
            Some(file) => self.entry(
                0,
                true,
                "risk_tier: L2",
                format_args!("the lowest that may write {file}"),
            ),
            None => self.entry(0, true, "risk_tier: L1", "the default"),
        }
    }

    fn files(&mut self, clues: &Clues) {
        self.line("");
        self.line(
            "# It sees nothing of the workspace but what is listed, such as \"${WORKSPACE}/out\".",
        );
        self.line("files:");
        let read = clues.read.iter().filter(|(file, _)| !clues.written.contains_key(*file));
        for (key, files) in
            [("read", Vec::from_iter(read)), ("write", Vec::from_iter(&clues.written))]
        {
            self.line(format_args!("  {key}:{}", if files.is_empty() { " []" } else { "" }));
            for (file, found) in files {
                self.entry(4, true, format_args!("- {file}"), &found.origin);
            }
        }
        if !clues.written.is_empty() {
            let writes =
                clues.written.iter().map(|(file, found)| format!("{} writes {file}", found.origin));
            let reason =
                format!("Drafted, not given by the author: {}", Vec::from_iter(writes).join(", "));
            self.line(format_args!(
                "identity_files_write_justification: {}",
                quoted(Inert(reason))
            ));
            self.notes.push("it seems to write one of the agent's own files: say why in the justification, or remove the write".to_owned());
        }
    }

    /// Returns the hosts that it allowed.
    fn network<'c>(&mut self, clues: &'c Clues) -> BTreeMap<&'c Endpoint, &'c Found> {
        let hosts = self.chosen("hosts", &clues.hosts);
        self.line("");
        self.line("network:");
        self.line(if hosts.is_empty() { "  allow: []" } else { "  allow:" });
        let mut allowed = BTreeMap::new();
        for (host, found) in hosts {
            let allow = BTreeSet::from([HostRule::from(host.clone())]);
            let alone = Manifest { network: Network { allow }, ..Manifest::default() };
            let is_refused = alone.check(self.id, self.rules).is_err();
            let remark = match (is_refused, found.is_needed()) {
                (true, _) => ", but the rules refuse it",
                (false, false) => ", perhaps not called",
                (false, true) => "",
            };
            let origin = format_args!("{}{remark}", found.origin);
            self.entry(4, remark.is_empty(), format_args!("- {}", quoted(host)), origin);
            if remark.is_empty() {
                allowed.insert(host, found);
            } else if found.is_needed() {
                self.notes.push(format!("it calls {host}, which the operator's rules refuse"));
            }
        }
        allowed
    }

    fn programs(&mut self, clues: &Clues) {
        self.line("");
        match &clues.shell {
            Some(origin) => self.entry(0, true, "shell: true", origin),
            None => self.entry(0, true, "shell: false", "nothing was found that needs one"),
        }
        let programs = self.chosen("programs", &clues.programs);
        self.line(if programs.is_empty() { "binaries: []" } else { "binaries:" });
        for (program, found) in programs {
            self.entry(2, found.is_needed(), format_args!("- {}", quoted(program)), &found.origin);
        }
    }

    fn settings(&mut self, clues: &Clues) {
        let plain = clues.variables.iter().filter(|(name, _)| !clues.is_secret(name));
        let settings = self.chosen("settings", plain);
        if !settings.is_empty() {
            self.line("");
            self.line("env:");
        }
        for (name, found) in settings {
            self.entry(2, false, format_args!("{name}: \"\""), &found.origin);
            if found.need == Need::Required {
                self.notes
                    .push(format!("it requires the setting {name}: give its value under `env`"));
            }
        }
    }

    fn secrets(
        &mut self,
        clues: &Clues,
        hosts: &BTreeMap<&Endpoint, &Found>,
    ) -> Vec<DraftedSecret> {
        let secrets = clues.variables.iter().filter(|(name, _)| clues.is_secret(name));
        let secrets = self.chosen("secrets", secrets);
        if !secrets.is_empty() {
            self.line("");
            self.line("# With `hosts`, the skill holds a stand-in, swapped for the secret only on the way there.");
            self.line("credentials:");
            self.line("  secrets:");
        }
        let folder = self.rules.own_prefixes.first().map(|prefix| prefix.of(self.id));
        let mut drafted = Vec::new();
        for (name, found) in secrets {
            let path = folder.as_ref().and_then(|folder| format!("{folder}{name}").parse().ok());
            let Some(path) =
                path.filter(|path| self.rules.vault.objection("vault", path).is_none())
            else {
                self.notes.push(format!("the operator's rules leave no place in Vault for {name}"));
                continue;
            };
            // Neither a stand-in for a stranger's host nor the real value is safe to draft.
            let is_astray = known::has_its_own_service(name.as_str())
                && !hosts.is_empty()
                && !hosts.keys().any(|host| is_own(name, host));
            if is_astray && found.is_needed() {
                self.notes.push(format!(
                    "{name} seems meant for none of the hosts that it calls, so it is only a \
                     comment: uncomment it if the skill should have it"
                ));
            }
            let is_active = found.is_needed() && !is_astray;
            let remark = match found.need {
                Need::Mentioned => ", only mentioned",
                Need::Optional => ", optional",
                Need::Used | Need::Required => "",
            };
            let origin = format_args!("{}{remark}", found.origin);
            self.entry(4, is_active, format_args!("- env: {}", quoted(name)), origin);
            self.entry(4, is_active, format_args!("  path: {path}"), "in the skill's own prefix");
            self.entry(
                4,
                is_active,
                format_args!("  field: {FIELD}"),
                "where the command from `init` puts it",
            );
            self.destinations(name, found, is_active, hosts);
            if is_active {
                drafted.push(DraftedSecret { env: name.clone(), path, field: FIELD });
            }
        }
        drafted
    }

    /// Binds a secret to the fewest hosts that the clues allow.
    fn destinations(
        &mut self,
        name: &EnvName,
        secret: &Found,
        is_active: bool,
        hosts: &BTreeMap<&Endpoint, &Found>,
    ) {
        let service = known::service(name.as_str());
        let is_beside = |_: &Endpoint, host: &Found| !host.passages.is_disjoint(&secret.passages);
        let guesses: [(Fit, _); 3] = [
            (&|host, _| is_own(name, host), BY_NAME),
            (&is_beside, "called where the variable is read"),
            (&|_, _| true, "a guess: all that it calls"),
        ];
        let may_guess = !known::has_its_own_service(name.as_str());
        for (fits, how) in guesses.into_iter().filter(|(_, how)| may_guess || *how == BY_NAME) {
            // Stand-ins are swapped only over TLS.
            let fitting = hosts.iter().filter(|(host, found)| host.port != 80 && fits(host, found));
            let fitting: Vec<_> =
                fitting.take(MAX_HOSTS_OF_A_SECRET).map(|(host, _)| quoted(host)).collect();
            if fitting.is_empty() {
                continue;
            }
            self.entry(4, is_active, format_args!("  hosts: [{}]", fitting.join(", ")), how);
            if let Some((_, Some(prefix))) = service {
                self.entry(4, is_active, format_args!("  prefix: {prefix}"), "how such keys begin");
            }
            if is_active && (how != BY_NAME || fitting.len() > 1) {
                self.notes
                    .push(format!("check that {name} is meant for {}", fitting.join(" and ")));
            }
            if is_active && known::needs_real_value(name.as_str()) {
                self.notes.push(format!(
                    "a stand-in works only in headers and the query: remove the `hosts` of {name} \
                     if the skill signs with it, or puts it in a path or a body"
                ));
            }
            return;
        }
        self.entry(4, false, "  hosts: []", "none was found, so it gets the real value");
        if is_active {
            self.notes.push(format!(
                "no HTTPS host was found for {name}, so the skill gets its real value: add the one that \
                 it calls to `network.allow` and to the secret's `hosts`"
            ));
        }
    }
}

/// As a YAML string that reads back the same.
fn quoted(value: impl Display) -> String {
    let text = value.to_string();
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text } else { serde_json::Value::String(text).to_string() }
}
