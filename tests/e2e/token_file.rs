//! `issue --token-file`, as an init container uses it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::World;

#[test]
fn the_token_goes_to_a_private_file_and_nowhere_else() {
    let world = World::shared();
    let (skill, file) = (world.reader("filed"), world.path("filed-token"));
    let issue = |file| world.run(["--json", "issue", &skill.id, &skill.hash, "--token-file", file]);
    fs::write(&file, "an older token, which anyone may read").unwrap();

    let outcome = issue("filed-token").exits(0);
    let token = fs::read_to_string(&file).unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(world.vault.with(&token).get(&skill.secret()).status, 200);
    assert!(!format!("{outcome:?}").contains(&token));
    assert_eq!(world.view(&outcome.json())["state"], "active");

    symlink(&file, world.path("filed-link")).unwrap();
    issue("filed-link").exits(2).says("is not a regular file");
    issue("filed-nowhere/token").exits(2).says("cannot write");
    assert_eq!(world.api.get("skills/filed").ok()["live_credentials"], 1);
    assert_eq!(fs::read_to_string(&file).unwrap(), token);
}
