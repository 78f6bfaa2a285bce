//! What must hold of our parsers on any input. `scripts/fuzz` searches for one on which it does not.

mod ledger;
mod manifest;
mod text;

use std::sync::LazyLock;
use std::{env, fs, process};

/// Panics on a broken property. `None` is for input that was refused before all were tried.
type Check = fn(&[u8]) -> Option<()>;

pub struct Target {
    name: &'static str,
    check: Check,
    seeds: Vec<Vec<u8>>,
}

impl Target {
    pub fn new(name: &'static str, check: Check, seeds: &[impl AsRef<[u8]>]) -> Self {
        Self { name, check, seeds: seeds.iter().map(|seed| seed.as_ref().to_vec()).collect() }
    }
}

fn targets() -> impl Iterator<Item = Target> {
    let targets = [manifest::targets(), ledger::targets(), text::targets()].into_iter().flatten();
    #[cfg(target_os = "linux")]
    let targets = targets.chain(crate::runtime::fuzz::targets());
    targets
}

/// One input as several texts, each on a line but the last.
pub fn parts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    Vec::from_iter(str::from_utf8(input).ok()?.splitn(N, '\n')).try_into().ok()
}

/// Puts the chosen target's seeds in the current folder. If none is chosen, lists them all.
static CHOSEN: LazyLock<Check> = LazyLock::new(|| {
    let Ok(name) = env::var("SKILLKEY_FUZZ_TARGET") else {
        targets().for_each(|target| println!("{}", target.name));
        process::exit(0)
    };
    let target = targets().find(|target| target.name == name).expect("the name of a target");
    for (number, seed) in target.seeds.iter().enumerate() {
        fs::write(format!("seed-{number}"), seed).unwrap();
    }
    target.check
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| {
    CHOSEN(input);
});

#[test]
fn every_target_takes_its_seeds_and_holds_when_they_are_damaged() {
    for Target { name, check, seeds } in targets() {
        for seed in seeds {
            assert!(check(&seed).is_some(), "{name} refuses {}", seed.escape_ascii());
            for at in (0..seed.len()).step_by(seed.len().div_ceil(8)) {
                check(&seed[..at]);
                check(&[&seed[..at], &seed[at + 1..]].concat());
            }
        }
    }
}
