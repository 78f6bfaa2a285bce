mod forms;
mod hosts;
mod operator;
mod paths;
mod review;
mod rules;
mod schema;

use std::assert_matches;

use proptest::test_runner::{Config, RngSeed};

use super::*;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(18_007), failure_persistence: None, ..Config::default() }
}

fn tracker() -> SkillId {
    "tracker".parse().unwrap()
}

fn parse_under(text: &str, rules: Option<&Rules>) -> Result<Manifest, Diagnostics> {
    Source { name: "m.yaml".into(), text: text.into() }.parse(&tracker(), rules)
}

fn parse_rules(text: &str) -> Result<Rules, Diagnostics> {
    Rules::parse(&Source { name: "r.toml".into(), text: text.into() })
}

#[track_caller]
fn operator(text: &str) -> Rules {
    parse_rules(text).unwrap()
}

#[track_caller]
fn valid(text: &str) -> Manifest {
    parse_under(text, Some(&Rules::default())).unwrap_or_else(|errors| panic!("{text}\n{errors}"))
}

/// Asserts that `text` has exactly one error, which has a line and says `expected`.
#[track_caller]
fn refused(text: &str, expected: &str) {
    let errors = parse_under(text, Some(&Rules::default())).expect_err(text);
    assert!(errors.to_string().contains(expected), "{text}\n{errors}");
    assert_matches!(errors.items(), [Diagnostic { line: Some(_), .. }], "{text}\n{errors}");
}
