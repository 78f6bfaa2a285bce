//! What a call acts on: the paths and URLs among its arguments.

use std::collections::{BTreeSet, HashMap};
use std::path::{Component, Path};

use serde_json::Value;
use url::Url;

use super::names::{self, Noun};
use super::places::{MAX_PATH_BYTES, Places};
use super::{Call, Denial, Machine, Mandate, Tool};
use crate::manifest::TargetRule;
use crate::policy::{Denied, Route, judge_name};
use crate::text::{fold_case, is_invisible};

const MAX_REDIRECTS: usize = 10;
const MAX_TARGETS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Path,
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
    let mut places = None;
    let mut spellings = Spellings::new();
    for (name, text, kind) in targets {
        let mut forms = match kind {
            Kind::Url => vec![judge_url(mandate, method, text).map_err(|it| it.by("targets"))?],
            Kind::Path | Kind::Vague => {
                let places = match &mut places {
                    Some(places) => places,
                    none => none.insert(Places::new(mandate, call, &rules, machine)?),
                };
                places.judge(text, kind == Kind::Vague, machine)?
            }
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
        Tool::Read | Tool::Write => Some(("path", Kind::Path)),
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
        Some(Kind::Path)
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
