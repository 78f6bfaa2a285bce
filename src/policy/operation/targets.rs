//! What a call acts on: the paths and URLs among its arguments.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use url::Url;

use super::names::{self, Noun};
use super::{Call, Denial, Machine, Mandate, Tool};
use crate::manifest::{FilePath, TargetRule};
use crate::policy::{Denied, Route, judge_name};
use crate::text::{fold_case, is_invisible};

const MAX_REDIRECTS: usize = 10;
const MAX_TARGETS: usize = 10_000;
pub const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    /// What a named tool does with its path is not known.
    Unknown,
}

#[derive(Clone, Copy)]
enum Kind {
    Path(Access),
    /// It may be no path at all, so it is only kept from leaving the project root.
    Vague,
    Url,
}

/// By argument name and text: what a target comes to, which is what rules are matched against.
pub type Spellings<'a> = HashMap<(&'a str, &'a str), Vec<Value>>;

pub fn judge<'a>(
    mandate: &Mandate,
    call: Call<'a>,
    machine: &mut dyn Machine,
) -> Result<Spellings<'a>, Denial> {
    let rules = mandate.rules.operations.targets.iter().filter(|(glob, _)| call.tool.is(glob));
    let rules: Vec<_> = rules.map(|(_, rule)| rule).collect();
    let targets = find(call, &rules).map_err(|why| Denial::new("targets", why))?;
    let method = call.arguments.get("method").and_then(Value::as_str).unwrap_or("GET");
    let mut places =
        Places { mandate, root: call.project_root, rules, machine, behind: HashMap::new() };
    let mut spellings = Spellings::new();
    for (name, text, kind) in targets {
        let mut forms = match kind {
            Kind::Url => vec![judge_url(mandate, method, text).map_err(|it| it.by("targets"))?],
            Kind::Path(access) => places.judge(text, Some(access))?,
            Kind::Vague => places.judge(text, None)?,
        };
        // A search from above the root takes in the project, whose paths start at the root.
        if call.is_search() && forms.iter().any(|form| call.project_root.starts_with(form)) {
            forms.push(String::new());
        }
        spellings.insert((name, text), forms.into_iter().map(Value::from).collect());
    }
    Ok(spellings)
}

fn find<'a>(
    call: Call<'a>,
    rules: &[&TargetRule],
) -> Result<Vec<(&'a str, &'a str, Kind)>, String> {
    let needed = match call.tool {
        Tool::Run | Tool::Shell => return Ok(Vec::new()),
        Tool::Read => Some(("path", Kind::Path(Access::Read))),
        Tool::Write => Some(("path", Kind::Path(Access::Write))),
        Tool::Fetch => Some(("url", Kind::Url)),
        Tool::Named(_) => None,
    };
    let mut found = Vec::new();
    let mut values: Vec<_> = call.arguments.iter().collect();
    while let Some((name, value)) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items.iter().map(|item| (name, item))),
            Value::Object(fields) if needed.is_none() => values.extend(fields),
            Value::String(text) => {
                let kind = match needed {
                    Some((needed, kind)) => (name == needed).then_some(kind),
                    None => kind_of(name, text, rules),
                };
                found.extend(kind.map(|kind| (name.as_str(), text.as_str(), kind)));
            }
            _ => {}
        }
    }
    match needed {
        Some((name, _)) if found.is_empty() => Err(format!("`{}` needs a `{name}`", call.tool)),
        Some((_, Kind::Url)) if found.len() > 1 + MAX_REDIRECTS => {
            Err(format!("the URL has more than {MAX_REDIRECTS} redirects"))
        }
        _ if found.len() > MAX_TARGETS => Err(format!("it names over {MAX_TARGETS} targets")),
        _ => Ok(found),
    }
}

fn kind_of(name: &str, text: &str, rules: &[&TargetRule]) -> Option<Kind> {
    let folded = fold_case(name);
    // `None` if the operator has given no list.
    let listed = |list: fn(&TargetRule) -> &Option<BTreeSet<String>>| {
        let has = |names: &BTreeSet<String>| names.iter().any(|it| fold_case(it) == folded);
        rules.iter().filter_map(|rule| list(rule).as_ref().map(has)).max()
    };
    let noun = Noun::of(name);
    let could_be_path = text.len() <= MAX_PATH_BYTES && !text.contains('\n');
    let is_path = listed(|rule| &rule.paths);
    if listed(|rule| &rule.urls).unwrap_or(is_path != Some(true) && noun.is_url(text)) {
        Some(Kind::Url)
    } else if is_path.unwrap_or(noun.is_path()) {
        Some(Kind::Path(Access::Unknown))
    } else {
        let is_vague = is_path.is_none() && names::is_vague(name);
        let climbs = Path::new(text).components().any(|step| step == Component::ParentDir);
        (is_vague && (climbs || could_be_path && !text.contains("://"))).then_some(Kind::Vague)
    }
}

/// Returns its normal form. No message quotes the URL, whose query may hold a secret.
fn judge_url(mandate: &Mandate, method: &str, text: &str) -> Result<String, Denied> {
    let url = text.parse::<Url>().ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    let url = url.ok_or_else(|| Denied::new("a URL is not an http:// or https:// one"))?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    if has_login || text.contains(|c| c == '\\' || is_invisible(c)) {
        return Err(Denied::new(
            "a URL holds a login, a backslash or a control character, and so has two readings",
        ));
    }
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    let route = judge_name(&mandate.manifest, host)
        .and_then(|name| Route::judge(&mandate.manifest, name, port.unwrap_or_default()))
        .and_then(|it| it.judge_request(method, url.path(), [].into_iter(), false).map(|()| it))
        .map_err(|denied| Denied { reason: format!("{host}: {}", denied.reason), ..denied })?;
    let port = url.port().map_or_default(|port| format!(":{port}"));
    Ok(format!("{}://{}{port}{}", url.scheme(), route.name(), &url[url::Position::BeforePath..]))
}

struct Places<'a> {
    mandate: &'a Mandate,
    root: &'a Path,
    rules: Vec<&'a TargetRule>,
    machine: &'a mut dyn Machine,
    /// By guarded place, so that a call with many paths searches each once.
    behind: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Places<'_> {
    /// Returns the path as it is written and as it leads, each from the root if it is below it.
    fn judge(&mut self, text: &str, access: Option<Access>) -> Result<Vec<String>, Denial> {
        let deny = |rule, why: &str| Denial::new(rule, format_args!("`{text:.200}` {why}"));
        let is_odd = text.starts_with(['~', '$']) || text.starts_with("file:");
        if is_odd || text.contains('\0') || text.contains("..\\") || text.len() > MAX_PATH_BYTES {
            return Err(deny("targets", "is not a plain path, so a tool could read it otherwise"));
        }
        let (given, how) = (self.root.join(text), access.unwrap_or(Access::Unknown));
        let written = without_dots(&given);
        let real = self.machine.follow(&given, how).map_err(|why| deny("targets", &why))?;
        // The kernel follows a link before it takes the `..` after it; many libraries do not.
        if written != given && self.lead(&written)? != real {
            return Err(deny("project_root", "has a `..` after a link"));
        }

        let files = &self.mandate.manifest.files;
        let writes = files.write.iter();
        let grants = files.read.iter().filter(|_| how != Access::Write).chain(writes);
        let is_granted = self.any_covers(grants, &real)?;
        let names_outside = Path::new(text) == written && !written.starts_with(self.root);
        if !(real.starts_with(self.root) || names_outside && is_granted) {
            return Err(deny("project_root", "leaves the project root"));
        }
        // A skill that declares no files has tools whose paths are on another system.
        let is_local = how != Access::Unknown || files.read.len() + files.write.len() > 0;
        if access.is_some() && is_local && !is_granted {
            let key = if how == Access::Write { "write" } else { "read" };
            let Denial { denied, .. } = deny("targets", &format!("is not in `files.{key}`"));
            return Err(denied
                .unless(format!("files.{key}: [{}]", self.name(&real)))
                .by("targets"));
        }
        for within in self.rules.clone().into_iter().filter_map(|rule| rule.within.as_ref()) {
            if !self.any_covers(within.iter(), &real)? {
                return Err(deny(
                    "targets",
                    "is not `within` the operator's targets for this tool",
                ));
            }
        }
        if let Some(why) = self.guard_of(&real, how)? {
            return Err(deny("targets", &why));
        }
        let from_root = |path: PathBuf| path.trim_prefix(self.root).display().to_string();
        Ok(vec![from_root(written), from_root(real)])
    }

    /// Why no grant reaches this place, if so.
    fn guard_of(&mut self, real: &Path, how: Access) -> Result<Option<String>, Denial> {
        let Mandate { manifest, rules, private_paths, .. } = self.mandate;
        for private in private_paths {
            let private = self.lead(private).unwrap_or_else(|_| private.clone());
            if may_cover(&private, real) || how == Access::Read && may_cover(real, &private) {
                return Ok(Some("holds credentials".into()));
            }
        }
        for ban in rules.paths.banned.iter().filter_map(|ban| self.mandate.locate(ban, self.root)) {
            if may_cover(&self.lead(&ban)?, real) {
                return Ok(Some("is in the operator's `paths.banned`".into()));
            }
        }
        if how != Access::Write {
            return Ok(None);
        }
        for denied in &manifest.files.deny_write {
            if self.guards(denied, &[], real)? {
                return Ok(Some(format!("is kept from writes by {denied} in `deny_write`")));
            }
        }
        // A symlink to a declared one, as from CLAUDE.md to AGENTS.md, leaves it its grant.
        let declared = manifest.protected_writes(rules);
        let declared: Vec<_> = declared.iter().filter_map(|(_, it)| self.locate(it)).collect();
        for (id, place) in manifest.undeclared_resources(rules) {
            let parts = manifest.files.write.iter().filter(|it| place.covers(rules.locate(it)));
            if self.guards(place, &declared, real)? && !self.any_covers(parts, real)? {
                return Ok(Some(format!("is the protected resource {id}")));
            }
        }
        Ok(None)
    }

    /// A guard holds wherever its links lead, and in any letter case.
    fn guards(&mut self, guard: &FilePath, but: &[PathBuf], real: &Path) -> Result<bool, Denial> {
        let Some(place) = self.locate(guard) else { return Ok(false) };
        let names = match self.behind.entry(place) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let names = self.machine.names_behind(new.key()).map_err(deny_for(new.key()))?;
                new.insert(names)
            }
        };
        Ok(names.iter().any(|name| !but.contains(name) && may_cover(name, real)))
    }

    /// A grant follows no link in the project, where a skill may have made it.
    fn any_covers<'g>(
        &mut self,
        grants: impl Iterator<Item = &'g FilePath>,
        real: &Path,
    ) -> Result<bool, Denial> {
        let places: Vec<_> = grants.filter_map(|grant| self.locate(grant)).collect();
        for place in places {
            let outer = place.parent().filter(|_| !place.starts_with(self.root));
            let place = match outer.zip(place.file_name()) {
                Some((outer, name)) => self.lead(outer)?.join(name),
                None => place,
            };
            if real.starts_with(place) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn lead(&mut self, path: &Path) -> Result<PathBuf, Denial> {
        self.machine.follow(path, Access::Unknown).map_err(deny_for(path))
    }

    fn locate(&self, path: &FilePath) -> Option<PathBuf> {
        self.mandate.locate(path, self.root)
    }

    /// As a manifest would write it.
    fn name(&self, real: &Path) -> FilePath {
        match real.strip_prefix(self.root) {
            Ok(rest) => FilePath::Workspace(rest.display().to_string()),
            Err(_) => FilePath::Absolute(real.display().to_string()),
        }
    }
}

fn deny_for(path: &Path) -> impl FnOnce(String) -> Denial {
    move |why| Denial::new("targets", format_args!("`{}` {why}", path.display()))
}

impl Mandate {
    /// `None` for the private home, which exists only in a sandbox.
    pub fn locate(&self, path: &FilePath, project_root: &Path) -> Option<PathBuf> {
        match self.rules.locate(path) {
            FilePath::Workspace(rest) => Some(project_root.join(rest)),
            FilePath::Absolute(path) => Some(path.into()),
            FilePath::Home(_) | FilePath::Protected(_) => None,
        }
    }
}

/// Where an absolute path leads if it holds no link.
pub fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut place, step| {
        match step {
            Component::ParentDir => _ = place.pop(),
            step => place.push(step),
        }
        place
    })
}

/// Like `starts_with`, but blind to letter case, as some file systems are.
pub fn may_cover(outer: &Path, inner: &Path) -> bool {
    let fold = |name: &std::ffi::OsStr| fold_case(&name.to_string_lossy());
    let mut inner = inner.iter();
    outer.iter().all(|a| inner.next().is_some_and(|b| a == b || fold(a) == fold(b)))
}
