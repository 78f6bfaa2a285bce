//! Whether one of the operator's rules applies to a call. Doubt always counts against the call.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::targets::Spellings;
use super::{Call, Mandate, Tool};
use crate::manifest::{Effect, OperationRule, Pattern};
use crate::text::{fold_case, glob_matches};

/// Which way a match counts.
#[derive(Clone, Copy, PartialEq)]
enum Stake {
    /// It lets the call through: every item of a list must match, to the letter.
    ForCall,
    /// It holds the call up: one item is enough, in any letter case.
    AgainstCall,
}

pub fn rules_for<'a>(mandate: &'a Mandate, tool: &Tool) -> impl Iterator<Item = &'a OperationRule> {
    mandate.rules.operations.rules.iter().filter(|rule| {
        let is_skill = |glob: &String| glob_matches(&fold_case(glob), mandate.skill_id.as_str());
        tool.is(&rule.tool)
            && (rule.skills.is_empty() || rule.skills.iter().any(is_skill))
            && (rule.tiers.is_empty() || rule.tiers.contains(&mandate.manifest.risk_tier))
    })
}

pub fn applies(rule: &OperationRule, call: Call, spellings: &Spellings) -> Result<bool, String> {
    let (when, unless) = match rule.effect {
        Effect::Allow => (Stake::ForCall, Stake::AgainstCall),
        Effect::RequireApproval | Effect::Deny => (Stake::AgainstCall, Stake::ForCall),
    };
    let all_match = |patterns: &BTreeMap<String, Pattern>, stake| {
        patterns.iter().try_fold(true, |so_far, (name, pattern)| {
            Ok::<_, String>(so_far && matches(name, pattern, call, spellings, stake)?)
        })
    };
    Ok(all_match(&rule.when, when)?
        && (rule.unless.is_empty() || !all_match(&rule.unless, unless)?))
}

fn matches(
    name: &str,
    pattern: &Pattern,
    call: Call,
    spellings: &Spellings,
    stake: Stake,
) -> Result<bool, String> {
    let mut values = Vec::new();
    gather(call.arguments, name, &mut values)?;
    let is_folder = name == "path" && call.is_search();
    let own_name = name.rsplit('.').next().unwrap_or(name);
    let mut verdicts = Vec::new();
    for value in values {
        let known = value.as_str().and_then(|text| spellings.get(&(own_name, text)));
        for value in known.map_or(std::slice::from_ref(value), Vec::as_slice) {
            let verdict = fits(pattern, value, stake, is_folder);
            verdicts.push(verdict.ok_or_else(|| {
                format!("the argument `{name}` is not of the type that the rule compares it with")
            })?);
        }
    }
    Ok(match stake {
        Stake::ForCall => !verdicts.is_empty() && !verdicts.contains(&false),
        Stake::AgainstCall => verdicts.contains(&true),
    })
}

/// Collects what a dotted name leads to, through any lists. What is missing is `null`.
fn gather<'a>(
    fields: &'a Map<String, Value>,
    name: &str,
    found: &mut Vec<&'a Value>,
) -> Result<(), String> {
    let (first, rest) = match name.split_once('.') {
        Some((first, rest)) if !fields.contains_key(name) => (first, Some(rest)),
        _ => (name, None),
    };
    // Go's and .NET's JSON readers would take one for the other.
    let folded = fold_case(first);
    if let Some(twin) = fields.keys().find(|key| *key != first && fold_case(key) == folded) {
        return Err(format!("the tool could take the argument `{twin}` for `{first}`"));
    }
    let mut values = vec![fields.get(first).unwrap_or(&Value::Null)];
    while let Some(value) = values.pop() {
        match (value, rest) {
            (Value::Array(items), _) => values.extend(items),
            (Value::Object(inner), Some(rest)) => gather(inner, rest, found)?,
            (Value::Null, _) | (_, None) => found.push(value),
            (_, Some(_)) => return Err(format!("the argument `{first}` is not an object")),
        }
    }
    Ok(())
}

/// `None` if the types differ: a tool may well read `"yes"` as `true`, or `"07"` as 7.
fn fits(pattern: &Pattern, value: &Value, stake: Stake, is_folder: bool) -> Option<bool> {
    match (pattern, value) {
        (_, Value::Null) => Some(false),
        (Pattern::Flag(wanted), Value::Bool(given)) => Some(wanted == given),
        (Pattern::Number(wanted), Value::Number(given)) => Some(given.as_i64()? == *wanted),
        (Pattern::Text(glob), Value::String(text)) => Some(match stake {
            Stake::ForCall if is_folder => glob.ends_with('*') && glob_matches(glob, &stem(text)),
            Stake::ForCall => glob_matches(glob, text),
            Stake::AgainstCall if is_folder => reaches_into(&fold_case(glob), &fold_case(text)),
            Stake::AgainstCall => glob_matches(&fold_case(glob), &fold_case(text)),
        }),
        (Pattern::AnyOf(patterns), _) => {
            patterns.iter().filter_map(|pattern| fits(pattern, value, stake, is_folder)).max()
        }
        _ => None,
    }
}

/// How every path beneath a folder starts. The project root is the empty text.
fn stem(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{}/", folder.trim_end_matches('/')) }
}

/// Whether the glob matches the folder, or could match a path beneath it.
fn reaches_into(glob: &str, folder: &str) -> bool {
    if folder.is_empty() {
        return !glob.starts_with('/');
    }
    let stem = stem(folder);
    glob_matches(glob, folder)
        || glob.starts_with(&stem)
        || glob.split_once('*').is_some_and(|(start, _)| stem.starts_with(start))
}
