//! A manifest as single permissions in plain words, which two versions can be compared by.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::time::Duration;

use humantime::format_duration;

use super::{
    Capability, EnvName, FilePath, HostRule, Manifest, Program, Rules, SecretBinding, ToolName,
    VaultPath,
};

#[derive(Clone, Copy)]
enum Permission<'a> {
    Read(&'a FilePath),
    Write(&'a FilePath),
    Reach(&'a HostRule),
    Shell,
    Start(&'a Program),
    /// What a manifest with neither `shell` nor `binaries` allows.
    StartCommand,
    Call(&'a ToolName),
    Setting(&'a EnvName, &'a str),
    Secret(&'a SecretBinding),
    Vault(&'a VaultPath, &'a BTreeSet<Capability>),
    Lifetime(u32),
    Uses(u32),
}

/// One version under the operator's rules.
#[derive(Clone, Copy)]
pub struct Allowance<'a> {
    pub manifest: &'a Manifest,
    pub rules: &'a Rules,
}

impl<'a> Allowance<'a> {
    /// All that it may do, as phrases that follow "it may".
    pub fn describe(self) -> Vec<String> {
        self.permissions().map(|permission| self.phrase(permission)).collect()
    }

    /// What it may do that `other` may not. Where that is unsure, it counts as more.
    pub fn beyond(self, other: &Manifest) -> Vec<String> {
        self.lacking_in(other, |_| true)
    }

    /// What `next` takes away, in whole or in part.
    pub fn lost_in(self, next: &Manifest) -> Vec<String> {
        // Without `binaries`, any program can still be the run's command.
        let starts_any = next.binaries.is_empty();
        self.lacking_in(next, |it| !(starts_any && matches!(it, Permission::Start(_))))
    }

    fn lacking_in(self, other: &Manifest, counts: impl Fn(Permission) -> bool) -> Vec<String> {
        let other = Allowance { manifest: other, rules: self.rules };
        let more = self.permissions().filter(|it| counts(*it) && !other.includes(*it));
        let unguarded = other.manifest.files.deny_write.iter().filter(|path| {
            let writes = self.manifest.files.write.iter();
            !self.covers(&self.manifest.files.deny_write, path)
                && (self.covers(writes.clone(), path)
                    || writes.into_iter().any(|write| self.covers([*path], write)))
                && self.rules.protected_id(path).is_none()
        });
        let unguarded =
            unguarded.map(|path| format!("write {path}, which `deny_write` kept it from"));
        more.map(|permission| self.phrase(permission)).chain(unguarded).collect()
    }

    fn permissions(self) -> impl Iterator<Item = Permission<'a>> {
        let Manifest { files, network, shell, binaries, tools, env, credentials, .. } =
            self.manifest;
        let has_token = !credentials.vault.is_empty() || !credentials.secrets.is_empty();
        let limits = self.manifest.limits(self.rules);
        let limits = [Permission::Lifetime(limits.ttl_seconds), Permission::Uses(limits.uses)];
        (files.read.iter().map(Permission::Read))
            .chain(files.write.iter().map(Permission::Write))
            .chain(network.allow.iter().map(Permission::Reach))
            .chain(shell.then_some(Permission::Shell))
            .chain((!shell && binaries.is_empty()).then_some(Permission::StartCommand))
            .chain(binaries.iter().map(Permission::Start))
            .chain(tools.iter().map(Permission::Call))
            .chain(env.iter().map(|(name, value)| Permission::Setting(name, value)))
            .chain(credentials.secrets.iter().map(Permission::Secret))
            .chain(credentials.vault.iter().map(|v| Permission::Vault(&v.path, &v.capabilities)))
            .chain(limits.into_iter().filter(move |_| has_token))
    }

    fn includes(self, permission: Permission) -> bool {
        let Manifest { files, network, shell, binaries, tools, env, credentials, .. } =
            self.manifest;
        match permission {
            Permission::Read(path) => self.covers(files.read.iter().chain(&files.write), path),
            Permission::Write(path) => {
                // A folder around a protected resource does not make it writable.
                let resource = self.rules.protected_id(path);
                let alike = |write: &&FilePath| self.rules.protected_id(write) == resource;
                self.covers(files.write.iter().filter(alike), path)
            }
            Permission::Reach(rule) => network.allow.iter().any(|wider| wider.includes(rule)),
            Permission::Shell => *shell,
            Permission::StartCommand => *shell || binaries.is_empty(),
            Permission::Start(program) => {
                binaries.contains(program) || (*shell && !program.as_str().starts_with('/'))
            }
            Permission::Call(tool) => tools.contains(tool),
            Permission::Setting(name, value) => env.get(name).is_some_and(|old| old == value),
            Permission::Secret(secret) => credentials.secrets.iter().any(|old| {
                let is_within = || secret.hosts.iter().all(|host| host.is_within(&old.hosts));
                (old.value(), &old.env, &old.file) == (secret.value(), &secret.env, &secret.file)
                    && (!old.has_stand_in() || (secret.has_stand_in() && is_within()))
            }),
            Permission::Vault(path, capabilities) => credentials.vault.iter().any(|old| {
                old.path.covers(path.as_str()) && old.capabilities.is_superset(capabilities)
            }),
            Permission::Lifetime(seconds) => {
                seconds <= self.manifest.limits(self.rules).ttl_seconds
            }
            Permission::Uses(uses) => uses <= self.manifest.limits(self.rules).uses,
        }
    }

    fn covers<'p>(self, folders: impl IntoIterator<Item = &'p FilePath>, path: &FilePath) -> bool {
        let place = self.rules.locate(path);
        folders.into_iter().any(|folder| self.rules.locate(folder).covers(place))
    }

    fn phrase(self, permission: Permission) -> String {
        match permission {
            Permission::Read(path) => format!("read {}", self.place(path)),
            Permission::Write(path) => {
                let denied = &self.manifest.files.deny_write;
                let inside = denied.iter().filter(|denied| self.covers([path], denied)).take(10);
                match list(inside) {
                    _ if self.covers(denied, path) => format!("read {}", self.place(path)),
                    kept if kept.is_empty() => format!("read and write {}", self.place(path)),
                    kept => format!("read and write {}, but not write {kept}", self.place(path)),
                }
            }
            Permission::Reach(rule) => describe_host(rule),
            Permission::Shell => "start a shell and any program that it can see".to_owned(),
            Permission::Start(program) => format!("start the program {program}"),
            Permission::StartCommand => "start the command that it is run with".to_owned(),
            Permission::Call(tool) => format!("call the MCP tool {tool}"),
            Permission::Setting(name, value) => format!("see the setting {name}={}", Quoted(value)),
            Permission::Secret(secret) => describe_secret(secret),
            Permission::Vault(path, capabilities) => {
                format!("{} {path} in Vault, with its own token", list(capabilities))
            }
            Permission::Lifetime(seconds) => {
                format!(
                    "hold each credential for {}",
                    format_duration(Duration::from_secs(seconds.into()))
                )
            }
            Permission::Uses(uses) => format!("use each credential {uses} times"),
        }
    }

    fn place(self, path: &FilePath) -> String {
        match (self.rules.protected_id(path), self.rules.locate(path)) {
            (Some(id), place) => format!("the agent's protected {id}, at {place}"),
            (None, FilePath::Workspace(rest)) if rest.is_empty() => {
                "the whole workspace".to_owned()
            }
            (None, FilePath::Home(_)) => format!("{path} in its private home"),
            (None, FilePath::Absolute(_)) => format!("{path} on the host"),
            (None, _) => path.to_string(),
        }
    }
}

impl HostRule {
    fn includes(&self, other: &Self) -> bool {
        let has_path = |path| self.paths.iter().any(|pattern| pattern.includes(path));
        self.port == other.port
            && self.host.includes(&other.host)
            && (self.methods.is_empty()
                || (!other.methods.is_empty() && self.methods.is_superset(&other.methods)))
            && (self.paths.is_empty()
                || (!other.paths.is_empty() && other.paths.iter().all(has_path)))
    }
}

fn describe_host(rule: &HostRule) -> String {
    let methods = if rule.methods.is_empty() { "anything".into() } else { list(&rule.methods) };
    let wildcard = if rule.host.as_str().starts_with('*') { "every host in " } else { "" };
    let paths = if rule.paths.is_empty() { "" } else { ", at " };
    format!("send {methods} to {wildcard}{}{paths}{}", rule.endpoint(), list(&rule.paths))
}

fn describe_secret(secret: &SecretBinding) -> String {
    let SecretBinding { path, field, env, file, hosts, .. } = secret;
    let variable = env.iter().map(|name| format!("${name}"));
    let holder = list(variable.chain(file.iter().map(|name| format!("the file {name}"))));
    if hosts.is_empty() {
        format!("see the real value of `{field}` of {path}, in {holder}")
    } else {
        format!("send `{field}` of {path} to {} only, through a stand-in in {holder}", list(hosts))
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Free text from a skill. Quotes keep it from passing for our words, and it is cut so that it
/// cannot push them off the screen.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(400));
        write!(f, "{shown:?}")?;
        if rest.is_empty() { Ok(()) } else { write!(f, " and {} more bytes", rest.len()) }
    }
}
