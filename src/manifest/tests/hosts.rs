use std::net::{Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;

use super::*;

const NAME: &str = "([a-z][a-z0-9]{0,4}\\.){1,3}[a-z]{2,4}";

fn allow(host: &str) -> String {
    format!("network: {{allow: [\"{host}\"]}}")
}

fn path_matches(pattern: &str, path: &str) -> bool {
    pattern.parse::<PathPattern>().unwrap().matches(path)
}

#[test]
fn only_names_with_one_owner_are_allowed() {
    for (hosts, expected) in [
        (&["https://a.example/v1"][..], "give only the host, `a.example`"),
        (&["a.example/v1"], "has a path"),
        (
            &["10.0.0.0/8", "127.1", "1.2.3.4.", "*.1.2", "[::1]:80", "１２７。０。０。１"],
            "IP address",
        ),
        (&["localhost", "LocalHost.:80", "a.localhost", "*.localhost"], "this machine"),
        (&["*", "*:443", "*.*"], "every host"),
        (&["a.*.example", "*a.example"], "misplaced"),
        (&["*.com", "*.CO.UK.", "*.github.io", "*.compute.amazonaws.com"], "anybody can register"),
        (&["a.example:0", "a.example:65536", "a.example:"], "not a port"),
        (
            &["", "a..example", "-a.example", "a b", "me@a.example", "a%00.example"],
            "not a host name",
        ),
        (&["a\\0.example", "a.example\\r\\n", "a.example.."], "not a host name"),
    ] {
        hosts.iter().for_each(|host| refused(&allow(host), expected));
    }
    assert_eq!(valid(&allow("Bücher.Example.:443")), valid(&allow("xn--bcher-kva.example")));
    assert_eq!(
        valid(&allow("a.example:8443")),
        valid("network: {allow: [{host: a.example, port: 8443}]}")
    );
}

#[test]
fn a_wildcard_stops_where_names_have_other_owners() {
    let wildcard: Endpoint = "*.amazonaws.com".parse().unwrap();
    for (name, expected) in
        [("sts.amazonaws.com", true), ("s3.amazonaws.com", false), ("any.s3.amazonaws.com", false)]
    {
        assert_eq!(wildcard.matches(&name.parse().unwrap(), 443), expected, "{name}");
        let endpoint: Endpoint = name.parse().unwrap();
        assert_eq!(endpoint.is_within(&[wildcard.clone()].into()), expected, "{name}");
    }
}

#[test]
fn request_paths_match_by_segment() {
    for (pattern, path, expected) in [
        ("/acme/*", "/acme/a/b", true),
        ("/acme/*", "/acme/", true),
        ("/acme/*", "/%61cme/x", true),
        ("/acme/*", "/acme/..x", true),
        ("/acme/*", "/acme", false),
        ("/acme/*", "/acmeco/x", false),
        ("/acme/*", "/acme%2Fx", false),
        ("/acme", "/acme/x", false),
        ("/repos/*/issues", "/repos/a/issues", true),
        ("/repos/*/issues", "/repos/a/b/issues", false),
        ("/repos/*/issues", "/repos/a%2Fb/issues", false),
        ("/repos/*/issues", "/repos//issues", false),
        ("/@scope%2Fname", "/@scope%2fname", true),
        ("/*", "/@scope%2Fname", true),
    ] {
        assert_eq!(path_matches(pattern, path), expected, "{pattern} on {path}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_spelling_of_an_address_is_a_host(v4: u32, v6: u128, end in "\\.?(:443)?") {
        let [a, b, c, d] = v4.to_be_bytes();
        for spelling in [
            Ipv4Addr::from(v4).to_string(),
            v4.to_string(),
            format!("{v4:#x}"),
            format!("0{v4:o}"),
            format!("{a}.{}", v4 & 0xff_ffff),
            format!("0{a:o}.0X{b:X}.{c}.{d:#x}"),
            Ipv6Addr::from(v6).to_string(),
            format!("[{}]", Ipv6Addr::from(v6)),
        ] {
            refused(&allow(&format!("{spelling}{end}")), "IP address");
        }
    }

    #[test]
    fn case_and_a_final_dot_do_not_matter(name in NAME) {
        let shouted: HostName = format!("{}.", name.to_uppercase()).parse().unwrap();
        prop_assert_eq!(shouted.as_str(), name);
    }

    #[test]
    fn a_wildcard_matches_only_names_below(base in NAME, below in NAME) {
        let pattern: HostPattern = format!("*.{base}").parse().unwrap();
        let matches = |name: String| pattern.matches(&name.parse().unwrap());
        assert!(matches(format!("{below}.{base}")));
        assert!(!matches(format!("{below}{base}")));
        assert!(!matches(format!("a.{base}.attacker")));
        assert!(!matches(base));
    }

    #[test]
    fn a_host_is_within_another_that_matches_all_it_does(inner in "(\\*\\.)?([ab]\\.){0,2}x", outer in "(\\*\\.)?([ab]\\.){0,2}x") {
        let any_match = inner.replace('*', "unlisted").parse().unwrap();
        let (inner, outer): (Endpoint, Endpoint) = (inner.parse().unwrap(), outer.parse().unwrap());
        prop_assert_eq!(outer.matches(&any_match, 443), inner.is_within(&[outer.clone()].into()));
    }

    #[test]
    fn whatever_parses_as_a_host_reads_back(text in "[a-cA-C0-9x.*:é。ß_-]{1,12}") {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            prop_assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
        }
    }

    #[test]
    fn no_spelling_of_a_dot_segment_matches(
        path in "/public(/|/a%2[fF]|/a\\\\|/a%5c)(\\.|%2[eE]|%252e){2}(;a|%3Ba|%00|%20)?(/x|%2fx)?",
    ) {
        prop_assert!(!path_matches("/public/*", &path));
    }
}
