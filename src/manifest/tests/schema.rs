use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

#[test]
fn the_published_schema_is_current() {
    let published: Value =
        serde_json::from_str(include_str!("../../../docs/manifest.schema.json")).unwrap();
    assert!(
        published == json!(Manifest::schema()),
        "run `skillkey schema > docs/manifest.schema.json`"
    );
}

#[test]
fn the_schema_and_the_reader_know_the_same_keys() {
    let schema = json!(Manifest::schema());
    for (pointer, template) in [
        ("", "{@}"),
        ("/properties/permissions", "permissions: {@}"),
        ("/properties/requires", "requires: {@}"),
        ("/definitions/Files", "files: {@}"),
        ("/definitions/Network", "network: {@}"),
        ("/definitions/HostRule", "network: {allow: [{@}]}"),
        ("/definitions/Credentials", "credentials: {@}"),
        ("/definitions/VaultGrant", "credentials: {vault: [{@}]}"),
        ("/definitions/SecretBinding", "credentials: {secrets: [{@}]}"),
    ] {
        let errors = parse_under(&template.replace('@', "zzz: 1"), None).unwrap_err();
        let help = errors
            .items()
            .iter()
            .find_map(|error| error.help.as_ref()?.strip_prefix("use one of "));
        let read: BTreeSet<_> =
            help.unwrap().split(", ").map(|key| key.trim_matches('`')).collect();
        let properties = schema.pointer(pointer).unwrap()["properties"].as_object().unwrap();
        assert_eq!(properties.keys().map(String::as_str).collect::<BTreeSet<_>>(), read);
    }
}
