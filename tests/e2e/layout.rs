//! The source keeps to the order of modules in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn documented_order() -> Vec<&'static str> {
    let page = include_str!("../../docs/architecture.md");
    let (_, table) = page.split_once("| `src/` | Job |").unwrap();
    let rows = table.lines().skip(1).take_while(|line| !line.is_empty());
    let names = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    names.map(|name| name.trim_end_matches('/').trim_end_matches(".rs")).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// Without comments, whose links may point anywhere.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return entries(path).map(|path| code(&path)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The modules that each one names.
fn dependencies() -> BTreeMap<String, BTreeSet<String>> {
    let mention = Regex::new(r"\bcrate::(\w*)").unwrap();
    let mut modules = BTreeMap::<_, BTreeSet<_>>::new();
    for path in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) {
        let (name, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        let used = mention.captures_iter(&code).map(|found| found[1].to_owned());
        modules.entry(name.to_owned()).or_default().extend(used);
    }
    // Fuzz targets are tests, and stand beside what they try.
    modules.retain(|name, _| !["lib", "main", "fuzz"].contains(&name.as_str()));
    for used in modules.values_mut() {
        used.remove("fuzz");
    }
    modules
}

#[test]
fn dependencies_point_down_the_table() {
    let (order, modules) = (documented_order(), dependencies());
    assert_eq!(BTreeSet::from_iter(order.clone()), modules.keys().map(String::as_str).collect());
    for (place, module) in order.iter().enumerate() {
        for used in &modules[*module] {
            assert!(order[place..].contains(&used.as_str()), "{module} uses `crate::{used}`");
        }
    }
}

#[test]
fn clients_go_through_the_api_and_the_server_through_the_broker() {
    let modules = dependencies();
    let behind_the_api = ["server", "broker", "store", "vault", "oidc"];
    for (module, closed) in [
        ("runtime", &behind_the_api[..]),
        ("gate", &behind_the_api),
        ("client", &behind_the_api),
        ("server", &["store", "vault"]),
    ] {
        for other in closed {
            assert!(!modules[module].contains(*other), "{module} uses `crate::{other}`");
        }
    }
}
