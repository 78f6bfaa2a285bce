use std::path::Path;

use proptest::prelude::*;

use super::*;

fn read(path: &str) -> String {
    format!("files: {{read: [\"{path}\"]}}")
}

fn grants(paths: &[&str]) -> String {
    let entries = paths.iter().map(|path| format!("{{path: \"{path}\", capabilities: [read]}}"));
    format!("credentials: {{vault: [{}]}}", entries.collect::<Vec<_>>().join(", "))
}

#[test]
fn a_folder_gives_its_id() {
    let id = |folder: &str| SkillId::from_folder(Path::new(folder)).map(|id| id.to_string());
    assert_eq!(id("skills/My_Skill (v1.2)/").unwrap(), "my-skill-v1.2");
    assert_eq!(id(".a..b").unwrap(), "a-b");
    assert!(id("技能").unwrap_err().0.contains("--id"));
    assert!(id(&"a".repeat(65)).is_err());
}

#[test]
fn a_file_path_names_one_place() {
    for (paths, expected) in [
        (&["/", "//", "/."][..], "whole file system"),
        (&["/a/../b", "${WORKSPACE}/..", "~/.."], "`..`"),
        (&["/a/*", "~/a?", "/a/${X}"], "glob"),
        (&["$HOME/a", "~root/a", "${WORKSPACE}x"], "unknown root"),
        (&["out", "./out"], "write `${WORKSPACE}/out`"),
        (&["notes.txt"], "write `${WORKSPACE}/notes.txt`"),
        (&["/a\\nb", "/a\\u202eb", "/a ", "/a /", "~/a /."], "invisible"),
    ] {
        paths.iter().for_each(|path| refused(&read(path), expected));
    }
    for file in ["SOUL.md", "${WORKSPACE}/SOUL.md", "${WORKSPACE}//./SOUL.md/"] {
        assert_eq!(valid(&read(file)), valid(&read("agent.identity.soul")));
    }
    assert_eq!(valid("files: {read: [~]}"), valid(&read("~/")));
}

#[test]
fn a_vault_path_is_literal_and_no_other_skills() {
    for (paths, expected) in [
        (
            &["*", "kv/a*", "kv/+/a", "kv/*/a", "kv/{{identity.entity.id}}"][..],
            "wildcard or a template",
        ),
        (&["/kv/a", "kv/a/", "kv//a", "kv/../sys/a", "kv/./a"], "segment"),
        (&["kv/a%2Fb", "kv/a?b", "kv/a b", "/*", ""], "not a Vault path"),
        (&["sys/*", "auth/token/create", "identity/entity", "SYS/a"], "controls Vault itself"),
        (
            &["secret/*", "secret/data/*", "secret/data/skills/*", "secret/destroy/*"],
            "covers other skills",
        ),
        (
            &["secret/data/skills/track/a", "secret/metadata/skills/tracker2/*"],
            "belongs to the skill",
        ),
    ] {
        paths.iter().for_each(|path| refused(&grants(&[path]), expected));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_parsed_path_stays_below_its_root(text in "(\\$\\{WORKSPACE\\}|~|)(/(\\.|\\.\\.|a|b\\.|)){0,5}") {
        if let Ok(path) = text.parse::<FilePath>() {
            let shown = path.to_string();
            prop_assert!(shown.split('/').skip(1).all(|part| !matches!(part, "" | "." | "..")));
            prop_assert_eq!(shown.parse(), Ok(path));
        }
    }

    #[test]
    fn a_folder_covers_its_subtree_alone(folder in "(\\$\\{WORKSPACE\\}|~|)(/[ab]{1,2}){1,3}", name in "[ab]{1,2}") {
        let covers = |other: String| folder.parse::<FilePath>().unwrap().covers(&other.parse().unwrap());
        assert!(covers(format!("{folder}/{name}")));
        assert!(!covers(format!("{folder}{name}")));
    }

    #[test]
    fn file_paths_sort_as_their_text(texts in prop::collection::btree_set("(\\$\\{WORKSPACE\\}|~|/a)(/[a-]{1,2}){0,2}|[az]\\.a", 6)) {
        let paths: std::collections::BTreeSet<FilePath> = texts.iter().map(|text| text.parse().unwrap()).collect();
        prop_assert!(paths.iter().map(FilePath::to_string).eq(texts));
    }

    #[test]
    fn an_id_owns_no_folder_but_its_own(owner in "(track|tracker)(|s|-x|\\.x)", twin in "data|metadata|delete|undelete|destroy|subkeys", rest in "|/\\*|/a") {
        let text = grants(&[&format!("secret/{twin}/skills/{owner}{rest}")]);
        prop_assert_eq!(parse_under(&text, Some(&Rules::default())).is_ok(), owner == "tracker");
    }

    #[test]
    fn grants_are_refused_exactly_when_they_overlap(paths in prop::collection::btree_set("kv(/[a-]{1,2}){0,2}(/\\*)?", 2..4)) {
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let covers = |a: &str, b: &str| a != b && a.ends_with('*') && b.starts_with(&a[..a.len() - 1]);
        let overlap = paths.iter().any(|a| paths.iter().any(|b| covers(a, b)));
        prop_assert_eq!(parse_under(&grants(&paths), None).is_err(), overlap);
    }
}
